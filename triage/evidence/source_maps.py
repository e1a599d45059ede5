"""Maps a frame of compiled JavaScript to its source, if a source map is available."""

import base64
import os
import posixpath
import re
from collections import defaultdict
from pathlib import Path

lazy from symbolic.exceptions import SymbolicError
lazy from symbolic.sourcemap import SourceMapView

from triage.domain.events import Frame
from triage.evidence.code_index import CodeIndex
from triage.evidence.file_kinds import count_shared_directories

_COMPILED_SUFFIXES = (".js", ".mjs", ".cjs")
_MAX_MAP_BYTES = 100_000_000
_END_OF_LINE = 1_000_000  # the default column: a line that is not minified maps to one source line
_INLINE_MAP = re.compile(rb"sourceMappingURL=data:application/json[\w;=-]*;base64,([A-Za-z0-9+/]+={0,2})")


def apply_source_map(frame: Frame, code_index: CodeIndex) -> Frame | None:
    """Return the original frame, with its source line if the map embeds the source, or None."""
    deployed_path = frame.file.replace("\\", "/").partition("?")[0]
    if not frame.line or not deployed_path.endswith(_COMPILED_SUFFIXES):
        return None
    path = _find_map(deployed_path, code_index)
    source_map = code_index.call_cached(_load_source_map, path) if path else None
    if source_map is None:
        return None
    token = source_map.lookup(frame.line - 1, (frame.column or _END_OF_LINE) - 1)
    if token is None or not token.src or token.src_id is None or token.dst_line != frame.line - 1:
        return None  # the map is of another build
    if not frame.column and _is_minified(source_map, token.dst_line, token.src_line):
        return None
    # Bundlers name a source as webpack://shop/./src/cart.ts, and compilers as ../src/cart.ts.
    source = re.sub(r"^[\w-]+://[^/]*/", "", token.src)
    file = posixpath.normpath(
        source if "://" in token.src else posixpath.join(posixpath.dirname(deployed_path), source)
    )
    lines = (source_map.get_source_contents(token.src_id) or "").split("\n")
    text = lines[token.src_line].strip() if token.src_line < len(lines) else ""
    return Frame(file, token.src_line + 1, in_app="node_modules/" not in file, source=text or None)


def _is_minified(source_map: SourceMapView, line: int, last_source_line: int) -> bool:
    """Return True if the compiled `line` maps to several source lines, so that a column is required."""
    middle = source_map.lookup(line, 40)
    return middle is None or middle.src_line != last_source_line


def _find_map(deployed_path: str, code_index: CodeIndex) -> Path | None:
    """Return the map, or built file with an inline map, that shares the longest path suffix with `deployed_path`."""
    name = posixpath.basename(deployed_path)
    for directory in (code_index.source_maps, code_index.checkout.root if code_index.checkout else None):
        files = code_index.call_cached(_index_files_by_name, directory) if directory else {}
        paths_by_similarity = defaultdict(list)
        for path in files.get(f"{name}.map") or files.get(name, []):
            paths_by_similarity[count_shared_directories(path.parent.parts, deployed_path.split("/")[:-1])].append(path)
        if paths_by_similarity:
            best = paths_by_similarity[max(paths_by_similarity)]
            return best[0] if len(best) == 1 else None
    return None


def _index_files_by_name(root: Path) -> dict[str, list[Path]]:
    """Index the scripts and maps under `root`, including git-ignored build output. Symlinks are not followed."""
    paths_by_name = defaultdict(list)
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if name not in (".git", "node_modules")]
        for name in names:
            if name.removesuffix(".map").endswith(_COMPILED_SUFFIXES) and not Path(directory, name).is_symlink():
                paths_by_name[name].append(Path(directory, name))
    return paths_by_name


def _load_source_map(path: Path) -> SourceMapView | None:
    """Return the source map in `path`, or None if it is missing or invalid."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_MAP_BYTES:
            return None
        content = path.read_bytes()
    except OSError:
        return None
    inline = None if path.suffix == ".map" else _INLINE_MAP.search(content)
    if path.suffix != ".map" and inline is None:
        return None

    try:
        text = (base64.b64decode(inline[1]) if inline else content).decode("utf-8-sig")
        return SourceMapView.from_json_bytes(text.encode())
    except SymbolicError, ValueError:
        return None
