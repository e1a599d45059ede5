import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from triage.yamlfile import MAX_BYTES, YamlError, load_yaml, read_yaml


def test_yields_only_json_types():
    text = "on: no\n2024-01-02: 2024-01-02\n1: [10:30, 007, 1e3, 1.5, -2, true, ~, '3', !!str 4]\nempty:\n"
    assert load_yaml(text, "f").data == {
        "on": "no",
        "2024-01-02": "2024-01-02",
        "1": ["10:30", "007", "1e3", 1.5, -2, True, None, "3", "4"],
        "empty": None,
    }


def test_line_number_falls_back_to_nearest_ancestor():
    document = load_yaml("# note\na:\n  b:\n    - x\n    - c: 1\n      d: 2\n", "f")
    assert [document.get_line_number(*path) for path in (["a"], ["a", "b", 0], ["a", "b", 1, "d"], ["a", "b", 7])] == [
        2,
        4,
        6,
        3,
    ]


def test_aliases_are_copied_and_explicit_keys_override_merge():
    data = load_yaml("a: &a {x: [1], y: 1}\nb: &b {y: 2, z: 2}\nc: {z: 3, <<: [*a, *b]}\n", "f").data
    assert data["c"] == {"x": [1], "y": 1, "z": 3}
    assert data["c"]["x"] is not data["a"]["x"]


BILLION_LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
INVALID_DOCUMENTS = {
    "duplicate": ("a: 1\nb: 2\na: 3\n", 3, "already on line 1"),
    "aliases": (BILLION_LAUGHS, 10, "aliases"),
    "long text repeated": (f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 1000}]", 2, "aliases"),
    "deep": ("[" * 400_000, 1, "levels deep"),
    "deep by alias": ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), 51, "deep"),
    "recursive": ("a: &a [*a]", 1, "anchor"),
    "tab": ("# é\na:\n\tb: 1\n", 3, "indent with spaces"),
    "no-break space": ("a:\xa0x\nb: 1\n", 1, "no-break"),
    "no-break indent": ("a:\n\xa0\xa0b: 1\n", 2, "no-break"),
    "fence": ("```yaml\na: 1\n```\n", 1, "Markdown fence"),
    "colon": ("a: 1\nb: Note: this\n", 2, "quote"),
    "python tag": ("a: !!python/name:print ''", 1, "tag"),
    "two documents": ("a: 1\n---\nb: 1\n", 3, "second document"),
    "template": ("a: {{ name }}", 1, "quote it"),
    "merge": ("a: 1\n<<: 2", 2, "maps only"),
    "control": ("a: \x00", None, "control character"),
}


@pytest.mark.parametrize("case", INVALID_DOCUMENTS)
def test_error_reports_line_and_cause(case):
    text, line, expected_message = INVALID_DOCUMENTS[case]
    with pytest.raises(YamlError, match=expected_message) as error:
        load_yaml(text, "f.yml")
    assert (error.value.line, error.value.code) == (line, "PARSE")


def test_reads_crlf_and_bom(tmp_path):
    (tmp_path / "f").write_bytes(b"\xef\xbb\xbf---\r\na: |\r\n  x\r\n  y\r\n---\r\n")
    assert read_yaml(tmp_path / "f").data == {"a": "x\ny\n"}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(None, "No such file"), (b"#" * (MAX_BYTES + 1), "limit"), ("a: é".encode("utf-16"), "save the file as UTF-8")],
    ids=["missing", "huge", "utf-16"],
)
def test_unreadable_file_raises_io_error(tmp_path, content, expected_message):
    if content:
        (tmp_path / "f").write_bytes(content)
    with pytest.raises(YamlError, match=expected_message) as error:
        read_yaml(tmp_path / "f")
    assert error.value.code == "IO"


TEXT = st.text(st.characters(codec="ascii"), max_size=20)
SCALARS = st.none() | st.booleans() | st.integers(-(2**62), 2**62) | TEXT


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT.filter(lambda k: k != "<<"), inner)))
def test_json_round_trips(data):
    assert load_yaml(json.dumps(data, indent=1), "f").data == data


@given(st.text("ab1 :-\n\t[]{},&*!|>'\"#?<%\ud800"))
def test_any_text_yields_json_or_yaml_error(text):
    try:
        data = load_yaml(text, "f").data
    except YamlError as error:
        assert str(error).startswith("f:")
    else:
        assert json.loads(json.dumps(data)) == data
