import pytest

from triage.domain.syntax_tree import find_enclosing_function, list_functions, parse_source

SOURCES = {
    "a.py": "class Cart:\n    @cached\n    def total(self):\n        return HERE\n",
    "a.js": "class Cart {\n  #total() {\n    return items.map((each) => HERE);\n  }\n}\n",
    "a.cjs": "Cart.prototype.total = function () {\n  return HERE;\n};\n",
    "a.mjs": "export default {\n  total: async () => {\n    return HERE;\n  },\n};\n",
    "a.ts": "export function* total<T>(\n  cart: T,\n): Generator<T> {\n  yield HERE;\n}\n",
    "a.tsx": "const total = ({ cart }: Props) => {\n  return <b>{HERE}</b>;\n};\n",
    "a.go": "package a\nfunc (c *Cart) total() int {\n\treturn HERE\n}\n",
    "A.java": "class A {\n  @Override\n  int total() {\n    return HERE;\n  }\n}\n",
    "A.kt": "class A {\n  fun total(): Int {\n    return HERE\n  }\n}\n",
    "A.cs": "class A {\n  int total() {\n    return HERE;\n  }\n}\n",
    "a.php": "<?php\nclass A {\n  function total() {\n    return HERE;\n  }\n}\n",
    "a.rb": "class A\n  def self.total\n    HERE\n  end\nend\n",
    "a.rs": "impl A {\n  fn total(&self) -> u8 {\n    HERE\n  }\n}\n",
}


@pytest.mark.parametrize("path", SOURCES)
def test_finds_enclosing_function_in_every_language(path):
    lines = SOURCES[path].split("\n")
    marker_line = next(number for number, line in enumerate(lines, 1) if "HERE" in line)
    function = find_enclosing_function(path, SOURCES[path], marker_line)
    assert function.name == "total"
    assert "total" in lines[function.lines[0] - 1]


def test_file_without_grammar_has_no_tree():
    assert parse_source("settings.yml", "a: 1") is None
    assert list_functions("Makefile", "all:") == []


def test_syntax_error_does_not_affect_other_functions():
    parsed_functions = list_functions("a.py", "def good():\n    return 1\n\ndef bad(:\n")
    assert (parsed_functions[0].name, parsed_functions[0].lines) == ("good", range(1, 3))
