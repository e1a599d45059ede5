"""The functions and names of one file, from its syntax tree. A file without a grammar is parsed as keys and values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

lazy from tree_sitter import Node

from triage.domain import syntax_tree
from triage.domain.syntax_tree import Function
from triage.evidence import line_patterns
from triage.evidence.line_patterns import get_indent

Lines = Sequence[str]  # line N is at N - 1
MAX_LINE_LENGTH = 300  # a longer line is generated or data

# Node kinds, across all grammars.
# Names, in addition to the kinds that end with "identifier".
_NAME_KINDS = {"constant", "name", "instance_variable", "class_variable", "shorthand_property_identifier_pattern"}
# Keys and string contents.
_STRING_KINDS = {
    "string_content",
    "string_fragment",
    "interpreted_string_literal_content",
    "hash_key_symbol",
    "simple_symbol",
}
# Member accesses, whose last child is the member.
_MEMBER_ACCESS_KINDS = {"attribute", "member_expression", "selector_expression", "field_access", "field_expression"}
_MEMBER_ACCESS_KINDS |= {"member_access_expression", "navigation_expression"}
# Compound assignment targets: assigning to one assigns to each child.
_TARGET_KINDS = {"pattern_list", "tuple_pattern", "expression_list", "left_assignment_list", "array_pattern"}
_TARGET_KINDS |= {"object_pattern", "pair_pattern", "literal_element", "variable_name", "as_pattern_target", "string"}
_TARGET_KINDS |= {
    "interpreted_string_literal",
    "subscript",
    "subscript_expression",
    "index_expression",
    "element_reference",
}
# Declarations that do not mark the declared name with a field.
_DECLARATION_KINDS = {"variable_declaration", "const_element", "class_parameter", "inc_statement", "update_expression"}
# Nodes whose `name` field is a reference, not a definition.
_REFERENCE_KINDS = {"method_invocation", "member_call_expression", "scoped_call_expression", "struct_expression"}
_REFERENCE_KINDS |= {"scoped_identifier", "annotation", "marker_annotation", "jsx_opening_element", "generic_type"}

_ASSIGNMENT = re.compile(r"assign|^for|range_clause|short_var_declaration")
_MUTATED = re.compile(r"(\w+)(?:\.(?:add|append|clear|delete|extend|pop|push|put|remove|set|splice|update)\w*\(| << )")


@dataclass(frozen=True, slots=True)
class Identifier:
    """One occurrence of a name in a line."""

    text: str
    is_member: bool = False  # a field, a key or a keyword argument, as opposed to a variable
    is_defined: bool = False  # the line declares or assigns it


class Outline:
    def __init__(self, path: str, lines: Lines) -> None:
        self.path = path
        self.lines = lines
        self._names: dict[int, list[Identifier]] = {}
        self._variables: dict[range, set[str]] = {}

    def find_functions(self, name: str | None) -> list[Function]:
        return [function for function in self._functions if name and function.name == name]

    def find_enclosing_function(self, number: int) -> Function | None:
        """Return the innermost named function that contains line `number`, or else the innermost callback."""
        enclosing = self._functions_by_line.get(number, [])
        named_functions = [function for function in enclosing if function.name]
        return (named_functions or enclosing)[-1] if enclosing else None

    def get_function_name(self, number: int) -> str | None:
        function = self.find_enclosing_function(number)
        return function.name if function else None

    def is_code(self, number: int) -> bool:
        """Return True if line `number` exists and is not blank, a comment or a docstring."""
        if not 0 < number <= len(self.lines) or not self.lines[number - 1].strip():
            return False
        if self._root is None:
            return not line_patterns.is_comment(self.lines[number - 1])
        return not self.is_documentation(number) and "comment" not in self._get_first_node(number).type

    def is_documentation(self, number: int) -> bool:
        """Return True if line `number` is in a docstring or block comment, which would use up a bundle's budget."""
        if self._root is None:
            return False
        node = self._get_first_node(number)
        if "comment" in node.type:
            return len(syntax_tree.get_line_range(node)) > 1
        string = node.parent
        if string is None or string.type != "string" or string.parent is None:
            return False
        return string.parent.type == "expression_statement"

    def get_identifiers(self, number: int) -> list[Identifier]:
        """Return the significant identifiers in line `number`."""
        if number not in self._names:
            identifiers = self._read_names(number) if self.is_code(number) else []
            self._names[number] = [name for name in identifiers if line_patterns.is_significant(name.text)]
        return self._names[number]

    def get_used_names(self, number: int) -> list[str]:
        return [name.text for name in self.get_identifiers(number)]

    def get_defined_names(self, number: int) -> set[str]:
        """Return the names that line `number` declares, assigns or mutates."""
        line = self.lines[number - 1][:MAX_LINE_LENGTH]
        if line_patterns.is_import(line):
            return set()
        changed = _MUTATED.findall(line)
        return {name.text for name in self.get_identifiers(number) if name.is_defined or name.text in changed}

    def get_parameters(self, function: Function) -> set[str]:
        parameter_names: set[str] = set()
        for child in self._functions[function].named_children:
            if "parameter" in child.type:
                parameter_names.update(
                    syntax_tree.get_node_text(node) for node in syntax_tree.walk_nodes(child) if _is_name(node)
                )
        return {name for name in parameter_names if name[:1].islower() and line_patterns.is_significant(name)}

    def get_local_variables(self, function: Function) -> set[str]:
        """Return the parameters and local variables of `function`, which are unrelated to equal names elsewhere."""
        if function.lines not in self._variables:
            local_names = self.get_parameters(function)
            for number in function.lines[1:]:
                if not self._is_function_start(number):
                    local_names.update(
                        name.text for name in self.get_identifiers(number) if name.is_defined and not name.is_member
                    )
            self._variables[function.lines] = local_names
        return self._variables[function.lines]

    def is_shared(self, name: str) -> bool:
        """Return True if `name` is defined outside any function, as fields and constants are."""
        for number, line in enumerate(self.lines, 1):
            if name in line and not self.find_enclosing_function(number) and name in self.get_defined_names(number):
                return True
        return False

    def get_block_lines(self, first: int) -> range:
        """Return line `first` and the lines indented under it, or the settings section that it opens."""
        opening = self.lines[first - 1]
        is_section = self._root is None and line_patterns.is_section(opening)
        last = first
        for number in range(first + 1, len(self.lines) + 1):
            line = self.lines[number - 1]
            if not line.strip():
                continue
            if is_section:
                is_in_block = not line.startswith("[")
            else:
                is_in_block = get_indent(line) > get_indent(opening) or (
                    get_indent(line) == get_indent(opening) and _is_bracket(line)
                )
            if not is_in_block:
                break
            last = number
        return range(first, last + 1)

    def find_block_headers(self, number: int, first: int) -> list[int]:
        """Return the lines after `first` that open the blocks around line `number`, innermost first."""
        header_lines = []
        depth = get_indent(self.lines[number - 1])
        for above in range(number - 1, first, -1):
            line = self.lines[above - 1]
            if get_indent(line) < depth and self.is_code(above) and line.strip()[0] not in "){":
                header_lines.append(above)
                depth = get_indent(line)
        return header_lines

    @cached_property
    def _root(self) -> Node | None:
        return syntax_tree.parse_source(self.path, "\n".join(self.lines))

    @cached_property
    def _functions(self) -> dict[Function, Node]:
        if self._root is None:
            return {}
        nodes = syntax_tree.find_nodes(self._root, self.path, syntax_tree.FUNCTION_KINDS)
        return {syntax_tree.parse_function(node): node for node in nodes}

    @cached_property
    def _functions_by_line(self) -> dict[int, list[Function]]:
        """The enclosing functions of each line, outermost first."""
        functions_by_line: dict[int, list[Function]] = {}
        for function in self._functions:
            if function.name or len(function.lines) > 1:
                for number in function.lines:
                    functions_by_line.setdefault(number, []).append(function)
        return functions_by_line

    def _is_function_start(self, number: int) -> bool:
        function = self.find_enclosing_function(number)
        return function is not None and function.lines[0] == number

    def _get_first_node(self, number: int) -> Node:
        column = get_indent(self.lines[number - 1])
        return self._find_node_in_range(number, column, column + 1)

    def _find_node_in_range(self, number: int, start: int, end: int) -> Node:
        assert self._root is not None
        return self._root.descendant_for_point_range((number - 1, start), (number - 1, end)) or self._root

    def _read_names(self, number: int) -> Iterator[Identifier]:
        line = self.lines[number - 1]
        if self._root is None or len(line) > MAX_LINE_LENGTH:
            keys = line_patterns.extract_keys(line[:MAX_LINE_LENGTH])
            for text in dict.fromkeys([*line_patterns.extract_names(line[:MAX_LINE_LENGTH]), *sorted(keys)]):
                yield Identifier(text, is_member=True, is_defined=text in keys)
            return
        stack = [self._find_node_in_range(number, get_indent(line), len(line.encode(errors="replace")))]
        while stack:
            node = stack.pop()
            if _is_name(node):
                yield Identifier(syntax_tree.get_node_text(node).lstrip("@#$"), _is_member(node), _is_defined(node))
            elif node.type in _STRING_KINDS:
                yield from _iter_string_names(node)
            else:
                stack += [
                    child for child in reversed(node.named_children) if number in syntax_tree.get_line_range(child)
                ]


def _is_bracket(line: str) -> bool:
    return line.lstrip()[0] in ")]}{"


def _is_name(node: Node) -> bool:
    return node.named_child_count == 0 and (node.type.endswith("identifier") or node.type in _NAME_KINDS)


def _iter_string_names(node: Node) -> Iterator[Identifier]:
    """Yield a key or setting name as one identifier. From prose, yield only the words with an underscore."""
    text = syntax_tree.get_node_text(node)[:MAX_LINE_LENGTH].removeprefix(":")
    if text.isidentifier() or line_patterns.SETTING.fullmatch(text):
        yield Identifier(text, is_member=True, is_defined=_is_defined(node))
    else:
        yield from (Identifier(word, is_member=True) for word in re.findall(r"\b\w+_\w+", text))


def _is_member(node: Node) -> bool:
    parent = node.parent
    if parent is None:
        return False
    if re.search("property|field|_variable", node.type):
        return True
    if parent.type in _MEMBER_ACCESS_KINDS:
        return node == parent.named_children[-1]
    return parent.type in ("keyword_argument", "literal_element") or _get_field_name(node) == "method"


def _is_defined(node: Node) -> bool:
    """Return True if `node` is declared or assigned, also within a compound target: `self.rates["DE"], x = ...`."""
    while parent := node.parent:
        is_last_member = parent.type in _MEMBER_ACCESS_KINDS and node == parent.named_children[-1]
        if not is_last_member and parent.type not in _TARGET_KINDS:
            break
        node = parent
    if parent is None or parent.type in _REFERENCE_KINDS or parent.type in _MEMBER_ACCESS_KINDS:
        return False
    field = _get_field_name(node)
    if field == "left":
        return bool(_ASSIGNMENT.search(parent.type))
    if parent.type == "keyword_argument":  # traced only in a multiline call, where each argument has a line
        return field == "name" and parent.parent is not None and len(syntax_tree.get_line_range(parent.parent)) > 1
    if field is None:
        return parent.type in _DECLARATION_KINDS
    return field in ("name", "key", "pattern", "alias", "property", "field")


def _get_field_name(node: Node) -> str | None:
    """Return the field name of `node` in its parent, or None."""
    parent = node.parent
    return parent.field_name_for_child(parent.children.index(node)) if parent else None
