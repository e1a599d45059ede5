"""The notifier that writes each message as a Markdown file in the output directory."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triage.domain.clock import now
from triage.domain.messages import Message
from triage.errors import ServiceError
from triage.files import make_output_dir, write_atomically
from triage.skills.base import Connection, Skill, SkillContext
from triage.skills.notifiers.formatting import (
    escape_markdown,
    format_markdown_item,
    format_markdown_links,
    sanitize_message,
)
from triage.skills.trackers.local import build_write_probe


@dataclass(frozen=True)
class FileNotifier:
    path: Path

    def send(self, message: Message) -> None:
        message = sanitize_message(message)
        parts = (
            f"# {escape_markdown(message.headline)}",
            *map(format_markdown_item, message.items),
            format_markdown_links(message.links),
        )
        try:
            write_atomically(self._reserve_path(), "\n\n".join(filter(None, parts)) + "\n")
        except OSError as error:
            raise ServiceError(f"{self.path} cannot be written ({error.strerror}): check output-dir.") from error

    def _reserve_path(self) -> Path:
        """Create an empty file and return its path, so that messages with the same timestamp do not overwrite it."""
        make_output_dir(self.path.parent)
        self.path.mkdir(exist_ok=True)
        stem, sequence_number = f"summary-{now():%Y-%m-%dT%H-%M-%SZ}", 1
        while True:
            path = self.path / (f"{stem}.md" if sequence_number == 1 else f"{stem}_{sequence_number}.md")
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                return path
            sequence_number += 1


def connect(context: SkillContext) -> Connection:
    return Connection(
        notifier=FileNotifier(context.output_dir / "notifications"), probes=(build_write_probe(context.output_dir),)
    )


SKILL = Skill("notification-file", "File", (), {}, connect, {"notifier": ((),)}, aliases=("file",), is_local=True)
