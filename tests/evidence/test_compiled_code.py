"""Tests locating frames of bundled or compiled JavaScript, by source map or else by function name."""

import base64
import json

import pytest

from tests.evidence.support import get_section, list_locations
from triage.domain.events import Frame, Stack
from triage.evidence import resolve_stack

CART = """export interface Cart {
  lines?: number[];
}

export class Till {
  countLines(cart: Cart): number {
    const lines = cart.lines;
    return lines.length;
  }
}
"""
# One compiled line: its column 0 is the source's line 5, and its column 50 is line 8.
SOURCE_MAP = {
    "version": 3,
    "sources": ["../src/cart.ts"],
    "sourcesContent": [CART],
    "names": [],
    "mappings": "AAIA,kDAGI",
}
BUNDLED_ERROR = "Failed\nTypeError: no lines\n    at t.c (/app/dist/main.js:1:60)"


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("variant", ["committed", "built", "inline", "directory", "webpack", "index map", "with a BOM"])
def test_source_map_resolves_line_and_function(project, variant):
    source_map = SOURCE_MAP | {"sources": ["webpack://shop/./src/cart.ts"]} if variant == "webpack" else SOURCE_MAP
    if variant == "index map":
        source_map = {"version": 3, "sections": [{"offset": {"line": 0, "column": 0}, "map": SOURCE_MAP}]}
    text = ("\ufeff" if variant == "with a BOM" else "") + json.dumps(source_map)
    project.commit({"src/cart.ts": CART, ".gitignore": "" if variant == "committed" else "dist/\n"})
    if variant == "inline":
        encoded = base64.b64encode(text.encode()).decode()
        write_file(project.root / "dist/main.js", f"x\n//# sourceMappingURL=data:application/json;base64,{encoded}\n")
    elif variant == "directory":
        project.source_maps = project.directory / "maps"
        write_file(project.source_maps / "main.js.map", text)
    else:
        write_file(project.root / "dist/main.js.map", text)
    bundle = project.make_bundle(BUNDLED_ERROR)
    assert "8>     return lines.length;" in get_section(bundle, "Source")
    assert bundle.stack.frames == (Frame("src/cart.ts", 8, "countLines"),)


def test_stale_source_map_matches_by_line_text(project):
    project.commit({"src/cart.ts": "// Carts.\n\n" + CART, "dist/main.js.map": json.dumps(SOURCE_MAP)})
    assert list_locations(project.make_bundle(BUNDLED_ERROR)) == [("src/cart.ts", 10)]


@pytest.mark.parametrize(
    "text", ["{", "[]", json.dumps(SOURCE_MAP | {"mappings": "!"}), json.dumps(SOURCE_MAP | {"mappings": ""})]
)
def test_invalid_source_map_is_ignored(project, text):
    project.commit({"src/cart.ts": CART, "dist/main.js.map": text})
    assert not project.make_bundle(BUNDLED_ERROR).locations


def test_minified_frame_without_column_is_not_mapped(project):
    project.commit({"src/cart.ts": CART, "dist/main.js.map": json.dumps(SOURCE_MAP)})
    stack = Stack("TypeError", "", (Frame("/app/dist/main.js", 1, "t.c"),))
    assert resolve_stack(stack, project.make_code_index()) == stack


@pytest.mark.parametrize(
    "deployed_location", ["/app/dist/cart.js:2:9", "/var/task/index.js:2:9", "/app/dist/main.1a2b3c4d.js:7:9"]
)
def test_shows_function_without_marked_line_if_map_is_missing(project, deployed_location):
    project.commit({"src/cart.ts": CART})
    bundle = project.make_bundle(f"Failed\nTypeError: no lines\n    at Till.countLines ({deployed_location})")
    source = get_section(bundle, "Source")
    assert "8:     return lines.length;" in source and "> " not in source
    assert bundle.stack.frames == (Frame("src/cart.ts", None, "Till.countLines"),)
    assert resolve_stack(bundle.stack, project.make_code_index()) == bundle.stack


def test_transpiled_javascript_location_is_inexact(project):
    project.commit({"src/cart.js": "function total(cart) {\n  check(cart);\n  return cart.lines.length;\n}\n"})
    bundle = project.make_bundle("Failed\nTypeError: no lines\n    at total (/app/lib/cart.js:2:9)")
    assert [(location.line, location.is_exact) for location in bundle.locations] == [(1, False)]


def test_ambiguous_function_name_yields_no_location(project):
    project.commit({"src/cart.ts": CART, "src/basket.ts": CART})
    assert not project.make_bundle("Failed\nTypeError: no lines\n    at countLines (/app/dist/main.js:1:60)").locations
