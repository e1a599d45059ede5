"""Property tests for escaping text in query languages."""

import re

from hypothesis import given
from hypothesis import strategies as st

from tests.fakes.log_store import compile_regex, unquote
from triage.domain.events import Record
from triage.skills.sources.log_search.dialect import SearchHit
from triage.skills.sources.log_search.frequent_patterns import find_frequent_patterns
from triage.skills.sources.log_search.patterns import escape_regex
from triage.skills.sources.queries import quote_string

TEXT = st.text(st.sampled_from("\"'`\\/|#$^*+?.,=()[]{} \n\r\tan0é名") | st.characters(codec="utf-8"), max_size=30)


@given(TEXT, st.sampled_from("\"'"))
def test_quoted_string_round_trips(text, delimiter):
    string_literal = quote_string(text, delimiter)
    assert re.fullmatch(rf"{delimiter}(?:\\.|[^{delimiter}\\\n])*{delimiter}", string_literal)
    assert unquote(string_literal) == text


@given(TEXT)
def test_escaped_regex_matches_only_its_text_and_has_no_delimiters(text):
    pattern = escape_regex(text)
    assert compile_regex(pattern).fullmatch(text)
    assert not compile_regex(pattern).fullmatch(text + "x")
    assert not set("'`/#\n") & set(pattern)


@given(TEXT, TEXT)
def test_frequent_pattern_matches_its_lines_but_not_longer_ones(before, after):
    lines = [f"Error {before} order {count} {after} end" for count in range(3)]
    ((pattern, _, count),) = find_frequent_patterns([SearchHit(Record(line), {}, {"line": line}) for line in lines], 3)
    compiled = compile_regex(pattern.texts["line"].regex)
    assert count == 3
    assert all(map(compiled.search, lines))
    assert not compiled.search(lines[0] + " of disk")
