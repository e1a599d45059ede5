"""A thread-safe, per-run cache of lookups in the repository and its code host."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from concurrent.futures import Future
from copy import copy
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from triage.domain.events import ServiceInfo
from triage.domain.protocols import CodeHost
from triage.domain.text import strip_control_characters
from triage.domain.tickets import Commit
from triage.errors import ToolError
from triage.evidence.file_kinds import is_production
from triage.evidence.syntax import MAX_LINE_LENGTH, Lines, Outline
from triage.git.repository import Checkout, Mirror
from triage.redact import REDACTED, Redactor

SECRET_MARGIN_LINES = 60  # how far outside the displayed lines a multiline secret may start or end
_REDACTION_CHUNK_LINES = 120  # redaction is slow, so only the displayed chunks of a file are redacted
# A diff can show the middle of a private key without the header that the redactor matches.
_KEY_LINE = re.compile(r"""(?m)^([-+ ]?[ \t"']*+)(?=\S*\d)[A-Za-z0-9+/]{60,}+={0,2}(?=(?:\\n)?[ "'+,;\\]*$)""")


class LineMatch(NamedTuple):
    path: str
    line_number: int
    line: str


class CodeIndex:
    def __init__(
        self,
        checkout: Checkout | None,
        mirror: Mirror | None,
        code_host: CodeHost,
        service_map: tuple[ServiceInfo, ...],
        redact: Redactor,
        source_maps: Path | None = None,
    ) -> None:
        self.checkout = checkout
        self.mirror = mirror
        self.code_host = code_host
        self.service_map = service_map
        self.redact = redact
        self.source_maps = source_maps  # the `source-maps` directory
        self.listed_commits: list[Commit] = []  # the commits that the code host has returned
        self.release: str | None = None  # the commit that the files are read from; None for the checkout
        # that commit's text by path; None if it lacks the file
        self._release_files: Mapping[str, str | None] = {}
        self._results: dict[Hashable, Future[Any]] = {}

    def with_release(self, commit: str, differences: Mapping[str, str | None]) -> CodeIndex:
        """Return a view of the repository at `commit`. `differences` has the text of the files that differ."""
        release_index = copy(self)
        release_index.release = commit
        release_index._release_files = differences
        return release_index

    def call_cached[T](self, function: Callable[..., T], *args: Hashable) -> T:
        """Call `function(*args)` once, and return the cached result or raise the cached exception afterwards."""
        key = (function, args)
        if key not in self._results:
            future: Future[T] = Future()
            if self._results.setdefault(key, future) is future:
                try:
                    future.set_result(function(*args))
                except BaseException as error:
                    future.set_exception(error)
                    raise
        result: T = self._results[key].result()
        return result

    def find_service(self, name: str | None) -> ServiceInfo | None:
        return next(
            (service_info for service_info in self.service_map if name in (service_info.name, *service_info.aliases)),
            None,
        )

    def list_service_names(self, name: str | None) -> tuple[str, ...]:
        service_info = self.find_service(name)
        return (service_info.name, *service_info.aliases) if service_info else tuple(filter(None, [name]))

    def find_external_repository(self, service: str | None) -> str | None:
        """Return the repository of `service` from the service map, or None if it is the current one."""
        service_info = self.find_service(service)
        if not service_info or not service_info.repository:
            return None
        current_repository = self.call_cached(self.code_host.get_repository).name
        return None if service_info.repository.lower() == current_repository.lower() else service_info.repository

    def is_owned_by(self, service: str | None, path: str) -> bool:
        """Return True if the service map assigns `path` to `service`."""
        service_info = self.find_service(service)
        return bool(service_info and service_info.match_path(path))

    def list_files(self) -> Set[str]:
        return self.call_cached(self._collect_files)

    def list_production_files(self) -> Set[str]:
        return self.call_cached(self._collect_production_files)

    def find_files_by_name(self, file_name: str) -> Sequence[str]:
        return self.call_cached(self._index_files_by_name).get(file_name, ())

    def read_text(self, path: str) -> str:
        """Return the unredacted text, which must not be displayed. It is empty for a missing, hidden or binary file."""
        return self.call_cached(self._read_file, path)

    def read_lines(self, path: str) -> Lines:
        return self.get_outline(path).lines

    def get_outline(self, path: str) -> Outline:
        return self.call_cached(self._build_outline, path)

    def get_redacted_line(self, path: str, number: int) -> str:
        """Return line `number` of `path`, redacted for display."""
        chunk_index, offset = divmod(number - 1, _REDACTION_CHUNK_LINES)
        return self.call_cached(self._redact_chunk, path, chunk_index)[offset]

    def redact_lines(self, lines: Lines) -> Lines:
        """Redact `lines` as one text, since a key may span several, and preserve the line numbers."""
        lines = [strip_control_characters(line.replace("\r", "")) for line in lines]
        redacted = self.redact("\n".join(lines)).split("\n")
        if len(redacted) != len(lines):
            unchanged_lines = set(redacted)
            redacted = [line if line in unchanged_lines else f" {REDACTED}" for line in map(self.redact, lines)]
        return [_KEY_LINE.sub(rf"\1{REDACTED}", line) for line in redacted]

    def grep(self, texts: Sequence[str]) -> list[LineMatch]:
        """Return the lines of production code that contain any of `texts`."""
        if not self.checkout or not texts:
            return []
        rows = self.checkout.tree.grep("|".join(map(re.escape, texts)), regex=True)
        matches = [LineMatch(*row) for row in rows if row[0] not in self._release_files]
        for text in texts:
            matches += self.search(text, self._release_files)
        production = self.list_production_files()
        return [
            line_match
            for line_match in dict.fromkeys(matches)
            if len(line_match.line) <= MAX_LINE_LENGTH and line_match.path in production
        ]

    def search(self, term: str, paths: Iterable[str]) -> list[LineMatch]:
        """Return the lines in `paths` that contain `term`, except as part of a longer word."""
        pattern = re.compile(rf"{re.escape(term)}(?!\w)(?<!\w.{{{len(term)}}})")
        matches = []
        for path in paths:
            text = self.read_text(path)
            if term not in text:
                continue
            number = 1
            position = 0
            for match in pattern.finditer(text):
                number += text.count("\n", position, match.start())
                position = match.start()
                matches.append(LineMatch(path, number, self.read_lines(path)[number - 1]))
        return [line_match for line_match in dict.fromkeys(matches) if len(line_match.line) <= MAX_LINE_LENGTH]

    def list_host_commits(self, path: str | None, until: datetime | None) -> list[Commit]:
        commits = self.code_host.list_commits(path=path, until=until, limit=5)
        self.listed_commits += commits
        return commits

    def _collect_files(self) -> set[str]:
        paths = {*(self.checkout.tree.list_files() if self.checkout else ()), *self._release_files}
        return paths - {path for path, text in self._release_files.items() if text is None}

    def _collect_production_files(self) -> set[str]:
        return set(filter(is_production, self.list_files()))

    def _index_files_by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in sorted(self.list_files()):
            index[posixpath.basename(path)].append(path)
        return index

    def _read_file(self, path: str) -> str:
        if path in self._release_files:
            return self._release_files[path] or ""
        if not self.checkout or path not in self.list_files():
            return ""
        try:
            return self.checkout.tree.read(path)
        except ToolError:
            return ""

    def _build_outline(self, path: str) -> Outline:
        text = self.read_text(path).replace("\r\n", "\n")
        return Outline(path, text.removesuffix("\n").split("\n") if text else [])

    def _redact_chunk(self, path: str, chunk_index: int) -> Lines:
        first = chunk_index * _REDACTION_CHUNK_LINES
        start = max(0, first - SECRET_MARGIN_LINES)
        redacted = self.redact_lines(
            self.read_lines(path)[start : first + _REDACTION_CHUNK_LINES + SECRET_MARGIN_LINES]
        )
        return redacted[first - start :]
