"""Tests the serialization of the memory document."""

import json

import pytest

from tests.cases.test_policy import get_time
from tests.memory.large_document import build_large_document
from tests.support import ROOT
from triage.memory.encoding import NewerFormatError, decode_document, encode_document, serialize_document


def test_five_thousand_cases_round_trip_in_under_a_megabyte():
    dumped = serialize_document(build_large_document(5000, get_time(0)))
    stored = encode_document(dumped)
    assert len(stored) < 1_000_000 and json.loads(stored)["format"] == 3
    assert serialize_document(decode_document(stored, "here")) == dumped


def test_format_one_loads_losslessly_and_is_marked_for_refresh():
    """The fixture is what users have stored: never edit it."""
    text = (ROOT / "tests/e2e/stored/memory-1.json").read_text()
    saved = json.loads(encode_document(serialize_document(decode_document(text, "here"))))
    assert all(index.pop("upgraded") for index in saved["indexes"].values())
    assert saved == json.loads(text) | {"format": 3}


def test_format_two_loads_losslessly():
    stored = json.loads((ROOT / "tests/e2e/stored/team-2.json").read_text())["memory"]
    saved = json.loads(encode_document(serialize_document(decode_document(json.dumps(stored), "here"))))
    assert stored["format"] == 2
    assert saved == stored | {"format": 3}


@pytest.mark.parametrize("text", ["", "[]", '{"low": 3}', '{"format": 2, "zlib": "AAAA"}', '{"zlib": 3}'])
def test_corrupt_document_raises_value_error(text):
    with pytest.raises(ValueError, match=r"\w"):
        decode_document(text, "here")


def test_rejects_newer_format():
    with pytest.raises(NewerFormatError, match="upgrade"):
        decode_document('{"format": 4}', "here")
