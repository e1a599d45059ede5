"""Parses the traces of languages that print an exception above its frames: all except Python."""

import re
from dataclasses import replace
from itertools import pairwise

from triage.domain.events import Frame
from triage.logs.frames import make_frame
from triage.logs.parsing.exception_lines import (
    ExceptionChain,
    ExceptionLine,
    find_exception,
    guess_exception,
    parse_exception_line,
    parse_perl_die,
)
from triage.logs.parsing.frame_lines import find_frame_cached, unquote_list_item

# These languages name the function on the line before the file.
_FUNCTION_LINES = {
    "go": re.compile(r"(?!created by )(\S+?)(?:\([^()]*\))?$"),  # main.(*Cart).total(0x0)
    "rust": re.compile(r"\d+: +(?:0x\w+ - )?(.+)"),  # 4: shop::total
}
_CAUSE = re.compile(r"(?:[Cc]aused by:|\[cause\]:|\[previous exception\]|Next(?= [\w\\]+: .*\.php:)) *")
_INNER_EXCEPTION = re.compile(r" ?---> (?:\(Inner Exception #\d+\) )?")  # .NET
_UNRELATED_SECTION_PREFIXES = ("goroutine ", "Information for cause: ", "Emitted 'error' event")
_SIBLING_PREFIXES = ("Suppressed: ", "[errors]: ")  # exceptions that are not causes
# Node marks the failing line of an excerpt, and Rails only numbers it: "> 14 |   pay(cart)", "    14: <%= cart %>"
_EXCERPT = re.compile(r"(?:>+ *(\d{1,9}) ?\||(\d{1,9}):) +(\S.*)")
# If a `using` block and its disposal both throw, JavaScript throws a SuppressedError with these two properties.
_DISPOSAL_ERROR = "[error]: "
_BLOCK_ERROR = "[suppressed]: "
_RAILS_TEMPLATE_ERROR = "ActionView::Template::Error"


class ChainParser:
    """Parses one trace into an exception chain. `frames` has each line's frame, or None."""

    def __init__(self, lines: list[str], frames: list[Frame | None], language: str) -> None:
        self._lines = lines
        self._frames = frames
        self._language = language
        self._exceptions = [ExceptionLine()]
        self._siblings: list[ExceptionLine] = []
        self._excerpt: dict[int, str] = {}  # line number -> code

    def parse(self) -> ExceptionChain:
        sibling_indent = ""  # of the exception that is being skipped
        for index, line in enumerate(self._lines):
            text = line.strip()
            is_suppressed_error = self._exceptions[-1].type == "SuppressedError"
            ends_disposal_error = is_suppressed_error and line.startswith(sibling_indent + _BLOCK_ERROR)
            if sibling_indent and line.startswith(sibling_indent) and not ends_disposal_error:
                self._record_sibling(index)
                continue
            sibling_indent = ""
            if frame := self._frames[index]:
                self._parse_frame(frame, index)
            elif self._exceptions[-1].frames and text.startswith(_UNRELATED_SECTION_PREFIXES):
                break  # the remaining frames are unrelated or duplicates
            elif is_suppressed_error and text.startswith(_BLOCK_ERROR):
                self._unwrap_suppressed_error(index)
            elif self._exceptions[-1].frames and (
                text.startswith(_SIBLING_PREFIXES) or (is_suppressed_error and text.startswith(_DISPOSAL_ERROR))
            ):
                sibling_indent = line[: len(line) - len(line.lstrip())]
                self._record_sibling(index)
            elif not self._parse_rust_call_without_file(index) and not self._parse_excerpt(text):
                self._parse_exception(unquote_list_item(text), index)
        if self._language == "php":
            _set_message_from_first_call(self._exceptions[0])
        for exception in self._exceptions:
            exception.frames = self._attach_excerpt(_normalize_frames(exception, self._language))
        return ExceptionChain(self._exceptions, self._siblings)

    def _get_line(self, index: int) -> str:
        return self._lines[index] if 0 <= index < len(self._lines) else ""

    def _record_sibling(self, index: int) -> None:
        if not self._frames[index] and (exception := find_exception(self._lines[index].strip())):
            self._siblings.append(exception)

    def _unwrap_suppressed_error(self, index: int) -> None:
        """Replace the last exception with the block's error on line `index`, unless that is a value without frames."""
        text = self._lines[index].strip().removeprefix(_BLOCK_ERROR)
        if any(self._frames[index:]) and (exception := find_exception(text) or parse_exception_line(text)):
            self._exceptions[-1] = exception

    def _parse_frame(self, frame: Frame, index: int) -> None:
        line = self._lines[index]
        if self._language == "ruby" and (exception := find_exception(line)):  # its first frame's line also names it
            if not self._exceptions[-1].frames:
                self._exceptions.pop()
            self._exceptions.append(exception)
        if self._language == "perl" and not self._exceptions[0].frames:
            self._exceptions[0] = parse_perl_die(self._get_line(index - 1))
        if self._language not in _FUNCTION_LINES:
            if not self._exceptions[0].type and not self._exceptions[0].frames:
                self._exceptions[0] = guess_exception(self._lines[:index])
            self._exceptions[-1].frames.append(frame)
            return
        frames = self._exceptions[-1].frames
        if line.endswith(")"):  # Gin names the function, and its code, on the next line
            if (
                not frames and index > 2 and not self._get_line(index - 2).strip()
            ):  # and prints the request above the message
                self._exceptions[-1].message = self._get_line(index - 1)
            function, _, code = self._get_line(index + 1).strip().partition(": ")
            frames.append(make_frame(frame.file, frame.line, function or None, None, code or None))
        elif call := _FUNCTION_LINES[self._language].match(self._get_line(index - 1).strip()):
            if call[1] == "panic":  # the preceding frames are the recovery code
                frames.clear()
            frames.append(make_frame(frame.file, frame.line, call[1], frame.column))

    def _parse_rust_call_without_file(self, index: int) -> bool:
        """Parse a function line with no file line, as in a build without debug symbols. Return True on a match."""
        if self._language != "rust" or "::" not in self._lines[index] or find_frame_cached(self._get_line(index + 1)):
            return False
        call = _FUNCTION_LINES["rust"].match(self._lines[index].strip())
        if call:
            self._exceptions[-1].frames.append(make_frame("", None, call[1]))
        return call is not None

    def _parse_excerpt(self, text: str) -> bool:
        match = _EXCERPT.match(text) if self._language in ("node", "ruby") else None
        if match:
            self._excerpt[int(match[1] or match[2])] = match[3]
        return match is not None

    def _parse_exception(self, text: str, index: int) -> None:
        text, *causes = _INNER_EXCEPTION.split(text)
        outermost = self._exceptions[0]
        if cause := _CAUSE.match(text):
            causes.insert(0, text[cause.end() :])
        elif outermost.type == _RAILS_TEMPLATE_ERROR and not outermost.frames:
            self._record_sibling(index)  # Rails lists the causes above the template's frames
        elif self._language == "rust" and outermost.origin:
            return  # a panic's message may name an error
        elif len(self._exceptions) == 1 and not outermost.frames and (exception := find_exception(text)):
            if exception.type == "panic" and not exception.message:
                exception.message = self._get_line(index + 1)
            if not outermost.message.endswith(";"):  # then comes "nested exception is"
                self._exceptions[0] = exception
        for cause_text in causes:
            self._exceptions.append(find_exception(cause_text) or parse_exception_line(cause_text) or ExceptionLine())

    def _attach_excerpt(self, frames: list[Frame]) -> list[Frame]:
        """Return `frames` with the excerpt's code attached to the innermost frame whose line number it includes."""
        for index, frame in enumerate(frames if self._excerpt else ()):
            if frame.line in self._excerpt:
                return [*frames[:index], replace(frame, source=self._excerpt[frame.line]), *frames[index + 1 :]]
        return frames


def _set_message_from_first_call(exception: ExceptionLine) -> None:
    """Identify the error by its first call, since PHP's `getTraceAsString` has no exception type or location."""
    if exception.frames and not (exception.type or exception.message or exception.origin):
        exception.message = f"thrown by {exception.frames[0].function}"


def _normalize_frames(exception: ExceptionLine, language: str) -> list[Frame]:
    """Return the frames of `exception`, each with the location inside that frame's function."""
    if language == "php":
        return _drop_builtin_frames(realign_php_frames(exception.origin, exception.frames))
    if language == "perl":  # Perl lists call sites, like PHP
        return realign_php_frames(exception.origin, exception.frames)
    if language == "ruby":
        return _drop_builtin_frames(exception.frames)
    if not exception.origin:
        return exception.frames
    app_frame = next((frame for frame in exception.frames if frame.in_app), None)
    # only the first line of a Rust panic has the location
    if exception.origin.in_app and not (app_frame and app_frame.file):
        origin = replace(exception.origin, function=app_frame.function if app_frame else None)
        return [origin, *(frame for frame in exception.frames if frame is not app_frame)]
    return exception.frames or [exception.origin]


def realign_php_frames(origin: Frame | None, calls: list[Frame]) -> list[Frame]:
    """Pair each location with the next function, since PHP lists each function with its call site."""
    frames = []
    for call_site, call in pairwise([origin or Frame(""), *calls, Frame("")]):
        if call_site.file:
            frames.append(make_frame(call_site.file, call_site.line, call.function))
    return frames


def _drop_builtin_frames(frames: list[Frame]) -> list[Frame]:
    """Drop the frames of built-in functions, which are listed with their caller's location."""
    filtered = []
    for frame, caller in pairwise([*frames, Frame("")]):
        same_location = (frame.file, frame.line) == (caller.file, caller.line)
        if not same_location or frame == caller:
            filtered.append(frame)
    return filtered
