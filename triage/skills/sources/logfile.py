"""The source for log files and standard input."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from triage.domain.activity import Activity
from triage.domain.error_details import ErrorDetails
from triage.domain.events import Group, Query, SourceResult
from triage.domain.general_options import LOG_FILE
from triage.errors import ConfigError
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.sources.activity import build_activity_query, summarize_activity
from triage.skills.sources.log_file_reader import LogFileReader
from triage.skills.sources.queries import drop_default_time_range
lazy from triage.logs import scan_files

HASHED_TAIL_BYTES = 64 << 10


@dataclass(frozen=True)
class LogFileSource:
    context: SkillContext

    @property
    def paths(self) -> list[str]:
        names = self.context.settings[LOG_FILE]
        return [name if name == "-" else str(self.context.root / Path(name).expanduser()) for name in names]

    def fetch(self, query: Query) -> SourceResult:

        query = drop_default_time_range(query, self.context.settings)
        if len(self.paths) == 1 and self.reader.paths:
            source_result = self.reader.scan_file(self.paths[0], query)
        else:
            source_result = scan_files(self.paths, query, self.context.redact)
        if not source_result.lines:
            source_result.no_data_reason = "empty"
        elif self.can_count_activity:
            source_result.content_hash = _compute_content_hash(self.paths)
        return source_result

    @property
    def can_count_activity(self) -> bool:
        """Return whether every input is a regular file, which can be read again."""
        return self.reader.paths == self.paths

    def count_activity(self, query: Query, service: str | None) -> Activity:
        source_result = scan_files(self.paths, build_activity_query(query, service), self.context.redact)
        return summarize_activity(source_result, service)

    @cached_property
    def reader(self) -> LogFileReader:
        """A reader for the regular files. Standard input and pipes cannot be reread."""
        return LogFileReader([path for path in self.paths if path != "-" and Path(path).is_file()], self.context.redact)

    def fetch_details(self, group: Group, query: Query) -> ErrorDetails:
        return self.reader.fetch_details(group, drop_default_time_range(query, self.context.settings))

    def check_readable(self) -> str:
        for path in self.paths:
            try:
                if path != "-":
                    Path(path).open("rb").close()
            except OSError as error:
                raise ConfigError(f"{path} cannot be read ({error.strerror}): check log-file.") from error
        return "readable"


def _compute_content_hash(paths: list[str]) -> str:
    """Hash each file's size and tail. The modification time is unreliable, since a CI job downloads the file again."""
    content_hash = hashlib.blake2b(digest_size=8)
    for path in map(Path, paths):
        size = path.stat().st_size
        with path.open("rb") as file:
            file.seek(max(0, size - HASHED_TAIL_BYTES))
            content_hash.update(size.to_bytes(8) + file.read(HASHED_TAIL_BYTES))
    return content_hash.hexdigest()


def connect(context: SkillContext) -> Connection:
    source = LogFileSource(context)
    tools = (source.reader.build_search_tool("log_file_search", "the log files"),) if source.reader.paths else ()
    return Connection(source=source, tools=tools, probes=(Probe("log files", source.check_readable),))


SKILL = Skill(
    "log-file", "Log files", (LOG_FILE,), {"source": ((LOG_FILE,),)}, connect, aliases=("file",), is_local=True
)
