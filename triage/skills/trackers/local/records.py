"""A directory of numbered Markdown files with YAML front matter, which users may edit between runs."""

import fcntl
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import starmap
from pathlib import Path
from typing import Any

from triage.domain.clock import from_iso
from triage.domain.options import parse_list
from triage.errors import ConfigError, ServiceError
from triage.files import make_output_dir, write_atomically
lazy from triage.yamlfile import load_yaml

FORMAT = 1
_NAME_SUFFIX = r"(?:[^0-9/][^/]*)?\.md"  # a user may add text after the number
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_LAYOUT = re.compile(r"\s*---[ \t]*\n(.*?\n)---[ \t]*(?:\n|\Z)(.*)", re.DOTALL)


@dataclass(frozen=True)
class LocalRecord:
    id: str
    path: Path
    front_matter: str
    fields: Mapping[str, Any]
    body: str
    saved_at: datetime

    def get_text(self, name: str) -> str:
        value = self.fields.get(name)
        return "" if value is None else str(value).strip()

    def parse_time(self, text: str) -> datetime:
        try:
            return from_iso(text)
        except (ValueError, OverflowError) as error:
            raise ServiceError(f"{self.path}: write {text!r} as a time such as 2027-01-02T15:04:05Z.") from error

    def get_labels(self) -> tuple[str, ...]:
        try:
            return parse_list(self.fields.get("labels") or ())
        except ValueError as error:
            raise ServiceError(f"{self.path}: `labels` must be a list of words.") from error

    def get_state[T](self, states: Mapping[str, T]) -> T:
        state_name = re.sub(r"[\s_-]+", " ", self.get_text("state").lower())
        if state_name not in states:
            raise ServiceError(f"{self.path}: `state` must be one of {', '.join(states)}, not {state_name!r}.")
        return states[state_name]

    def save(self, fields: Mapping[str, Any], appended_text: str = "") -> None:
        """Write `fields` and `appended_text`, and preserve the rest of the file."""
        front_matter = self.front_matter
        for name, value in fields.items():
            line = re.search(rf"(?im)^{name} *:.*\n", front_matter)
            if line:
                front_matter = front_matter[: line.start()] + _format_field(name, value) + front_matter[line.end() :]
            else:
                front_matter += _format_field(name, value)
        write_atomically(self.path, f"---\n{front_matter}---\n\n{self.body}\n{appended_text}")


@dataclass(frozen=True)
class RecordDirectory:
    path: Path
    prefix: str  # of each file's name, before its number

    def list_records(self) -> list[LocalRecord]:
        records = [self._read_record(number, path) for number, path in sorted(self._list_files().items())]
        return [record for record in records if record]

    def _read_record(self, number: int, path: Path) -> LocalRecord | None:
        with self._translate_os_errors():
            try:
                text, saved_at = path.read_text(encoding="utf-8-sig"), path.stat().st_mtime
            except FileNotFoundError:
                return None
            except UnicodeDecodeError as error:
                raise ServiceError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
        heading = re.match(r"\s*#[^\S\n]+(.+)", text)
        if heading and not re.search(r"(?im)^state *:", text):
            default_fields = {"format": FORMAT, "title": heading[1], "state": "open"}  # a handwritten file
            text = f"---\n{''.join(starmap(_format_field, default_fields.items()))}---\n{text[heading.end() :]}"
        layout = _LAYOUT.fullmatch(text)
        if not layout:
            raise ServiceError(f"{path} must start with its fields between two '---' lines, or with a '# Title' line.")
        body, fields = layout[2].strip("\n"), _parse_fields(layout[1], path)
        return LocalRecord(
            f"{self.prefix}{number}", path, layout[1], fields, body, datetime.fromtimestamp(saved_at, UTC)
        )

    def find_record(self, reference: str) -> LocalRecord | None:
        """Return the record with the number, ID, path or URL `reference`, or None."""
        match = re.fullmatch(rf"(?i)(?:#?|(?:.*/)?{self.prefix})([0-9]{{1,9}})(?:{_NAME_SUFFIX})?", reference.strip())
        if not match:
            return None
        number = int(match[1])
        path = self._list_files().get(number)
        return self._read_record(number, path) if path else None

    def add_record(self, fields: Mapping[str, Any], body: str) -> LocalRecord:
        with self.acquire_lock():
            # The counter prevents reuse of a deleted file's number.
            counter = self.path / ".last"
            last_number = counter.read_text(errors="replace").strip() if counter.exists() else ""
            number = max([int(last_number) if last_number.isdecimal() else 0, *self._list_files()]) + 1
            write_atomically(counter, f"{number}\n")
            path, fields = self.path / f"{self.prefix}{number}.md", {"format": FORMAT, **fields}
            record = LocalRecord(path.stem, path, "", fields, body.strip("\n"), datetime.now(UTC))
            record.save(fields)
            return record

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the write lock, which process exit also releases. Readers need none: files are replaced atomically."""
        with self._translate_os_errors():
            make_output_dir(self.path.parent)
            self.path.mkdir(exist_ok=True)
            with (self.path / ".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield

    def _list_files(self) -> dict[int, Path]:
        with self._translate_os_errors():
            paths = sorted(self.path.iterdir(), key=str) if self.path.exists() else []
        files: dict[int, Path] = {}
        for path in paths:
            match = re.fullmatch(rf"(?i){self.prefix}([0-9]+){_NAME_SUFFIX}", path.name)
            if match and (other_path := files.setdefault(int(match[1]), path)) != path:
                raise ServiceError(f"{other_path} and {path.name} have the same number: rename or remove one.")
        return files

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            path = error.filename or self.path
            raise ServiceError(f"Cannot use {path} ({error.strerror}): repair it, or set output-dir.") from error


def _format_field(name: str, value: Any) -> str:
    if value is None:
        return f"{name}:\n"
    if name not in ("state", "severity", "created", "closed"):
        # JSON is single-line YAML, once the characters that YAML rejects or folds are escaped.
        value = _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))
    return f"{name}: {value}\n"


def _parse_fields(front_matter: str, path: Path) -> dict[str, Any]:

    try:
        fields = load_yaml("\n" + front_matter, str(path)).data
    except ConfigError as error:
        raise ServiceError(str(error)) from error
    if not isinstance(fields, dict):
        raise ServiceError(f"{path}: write each field as `name: value`, with a space after the colon.")
    if len({name.lower() for name in fields}) < len(fields):
        raise ServiceError(f"{path} gives a field twice, in different case: keep one.")
    fields = {name.lower(): value for name, value in fields.items()}
    version = fields.get("format", FORMAT)
    if not isinstance(version, int):
        raise ServiceError(f"{path}: `format` must be {FORMAT}, not {version!r}.")
    if version > FORMAT:
        raise ServiceError(
            f"{path} has format {version}, which is newer than this version reads: upgrade sweny-triage."
        )
    return dict(fields)
