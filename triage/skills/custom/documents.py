"""Loads rules, context, instructions and templates from inline text, files and URLs."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

lazy from markdown_it import MarkdownIt

from triage.domain import general_options
from triage.domain.protocols import Documents
from triage.domain.text import strip_control_characters, to_single_line
from triage.domain.tools import Tool, build_parameter_schema
from triage.errors import ConfigError, ServiceError, ToolError
from triage.skills.base import SkillContext
from triage.skills.custom.download import MAX_BYTES, Downloader, Resolver, resolve_host, strip_url_credentials

PAGE_LENGTH = 8_000  # characters; a prompt gets a longer document's preview and outline
PREVIEW_LENGTH = 1_500
MAX_HEADINGS = 60


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    inline: bool = False  # not from a file or a URL


class DocumentLoader:
    def __init__(
        self,
        context: SkillContext,
        readers: Sequence[Documents] = (),
        repository_root: Path | None = None,
        resolve: Resolver = resolve_host,
    ) -> None:
        self._context = context
        self._readers = readers
        self._repository_root = repository_root
        self._downloader = Downloader(context, resolve)
        self._loaded: dict[tuple[str, str, Path | None], Document] = {}
        self._long_documents: list[Document] = []

    def load(self, source: str | dict[str, Any], base: Path | None = None) -> Document:
        kind, value = _classify_source(source)
        key = (kind, value, base if kind == "file" else None)
        if key not in self._loaded:
            if kind == "file":
                name, text = value, self._read_file(value, base or self._context.root)
            elif kind == "url":
                name, text = strip_url_credentials(value), self._read_url(value)
            else:
                name, text = "inline text", value
            redact = self._context.redact
            self._loaded[key] = Document(
                redact(name), redact(strip_control_characters(text)), inline=kind not in ("file", "url")
            )
        return self._loaded[key]

    def get_load_error(self, source: str | dict[str, Any], base: Path | None = None) -> str | None:
        """Return the error message if the file `source` cannot be loaded, else None. URLs are not fetched."""
        try:
            if _classify_source(source)[0] == "file":
                self.load(source, base)
        except ConfigError as error:
            return str(error)
        return None

    def format_for_prompt(self, document: Document) -> str:
        """Return the text of `document` or, if it is long, its preview and outline."""
        if len(document.text) <= PAGE_LENGTH:
            return document.text
        if document not in self._long_documents:
            self._long_documents.append(document)
        instruction = (
            f"[{document.name} has {len(document.text):,} characters, and only its start is shown. To read more, call "
            f"read_document with document={self._long_documents.index(document) + 1} and offset={PREVIEW_LENGTH} "
            "or a heading's.]"
        )
        return "\n".join((document.text[:PREVIEW_LENGTH], "", instruction, *_build_outline(document.text)))

    def build_tools(self) -> list[Tool]:
        fields = build_parameter_schema(
            {"document": "integer: its number", "offset?": "integer: the character to start at"}
        )
        return (
            [Tool("read_document", "Read a page of a long document.", fields, self._read_page)]
            if self._long_documents
            else []
        )

    def _read_page(self, document: int, offset: int = 0) -> str:
        if not 1 <= document <= len(self._long_documents):
            raise ToolError(f"The documents are numbered 1 to {len(self._long_documents)}.")
        text, end = self._long_documents[document - 1].text, offset + PAGE_LENGTH
        if not 0 <= offset < len(text):
            raise ToolError(f"The offset must be from 0 to {len(text) - 1}.")
        return text[offset:end] + (f"\n[Continues at offset {end}.]" if end < len(text) else "")

    def _read_file(self, name: str, base: Path) -> str:
        file_root = self._context.settings.get(general_options.FILE_ROOT)
        roots = [self._context.root / file_root] if file_root else [self._repository_root, self._context.root, base]
        try:
            # Look in `base`, then in the working directory, which older workflows expect.
            path = next(
                (candidate for candidate in (base / name, self._context.root / name) if candidate.exists()), base / name
            ).resolve()
            relative_paths = [
                path.relative_to(root.resolve()) for root in roots if root and path.is_relative_to(root.resolve())
            ]
            if not relative_paths:
                raise ConfigError(f"{name} is outside {file_root or 'the repository'}: move it, or set file-root.")
            if any(re.match(r"(?i)\.git$|\.env", part) for part in (Path(name).name, *relative_paths[0].parts)):
                raise ConfigError(f"{name} cannot be a document: .git and .env files hold credentials.")
            if not path.is_file():
                raise ConfigError(f"{name} is not a file (looked for {path}).")
            if path.stat().st_size > MAX_BYTES:
                raise ConfigError(f"{name} is over the limit of {MAX_BYTES:,} bytes for a document.")
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ConfigError(f"{name} is not UTF-8 text: save it as UTF-8 text or Markdown.") from error
        except (OSError, RuntimeError, ValueError) as error:  # also a symlink loop, or a NUL in the name
            raise ConfigError(f"{name} cannot be read: {error}.") from error
        if "\0" in text:
            raise ConfigError(f"{name} is not plain text: save it as UTF-8 text or Markdown.")
        return text

    def _read_url(self, url: str) -> str:
        name = self._context.redact(strip_url_credentials(url))
        if self._context.settings[general_options.OFFLINE]:
            raise ConfigError(f"{name} is a URL, which `offline` forbids: use a file, or turn that off.")
        for reader in self._readers:
            if (text := reader.read(url)) is not None:
                return text
        response = self._downloader.get(url)
        if "\0" in response.text:
            raise ServiceError(f"{name} is not text: give the URL of a text, Markdown or HTML page.")
        text = response.text.removeprefix("\ufeff")
        return _extract_html_text(text) if "html" in response.headers.get("content-type", "") else text


def is_source(value: Any) -> bool:
    if isinstance(value, dict) and len(value) == 1:
        value = value.get("inline", value.get("file", value.get("url")))
    return isinstance(value, str)


def _classify_source(source: str | dict[str, Any]) -> tuple[str, str]:
    if not is_source(source):
        raise ConfigError("A source is text, a ./file, a URL, or exactly one of {inline}, {file} and {url}.")
    if isinstance(source, dict):
        [(kind, value)] = source.items()
        return kind, value if kind == "inline" else value.strip()
    if re.fullmatch(r"\.{0,2}/.*", line := source.strip()):
        return "file", line
    return ("url", line) if re.fullmatch(r"(?i)https?://.*", line) else ("inline", source)


def _extract_html_text(page: str) -> str:
    """Extract the text and the headings from the HTML in `page`."""
    page = re.sub(r"(?is)<(script|style|svg)\b.*?(?:</\1>|\Z)|<!--.*?(?:-->|\Z)", "", page)
    page = re.sub(r"(?i)<h([1-6])\b[^<>]*>\s*", lambda tag: f"\n\n{'#' * int(tag[1])} ", page)
    page = re.sub(r"(?i)</?(?:p|div|li|tr|br|pre|title|h[1-6])\b[^<>]*>", "\n", page)
    page = re.sub(r"<[a-zA-Z/!][^<>]*>", "", re.sub(r"(?i)</t[dh]>", " | ", page))
    return re.sub(r"\n\s*\n", "\n\n", html.unescape(page)).strip()


def _build_outline(text: str) -> list[str]:

    offsets = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    headings = [
        (int(token.tag[1]), offsets[token.map[0]], to_single_line(title.content, 100))
        for token, title in pairwise(MarkdownIt().disable("inline").parse(text))
        if token.type == "heading_open" and token.map
    ]
    top_headings = sorted(sorted(headings)[:MAX_HEADINGS], key=lambda heading: heading[1])
    return [f"{'#' * level} {title} (offset {offset})" for level, offset, title in top_headings]
