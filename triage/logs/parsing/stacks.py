"""Parses the text of a stack trace, in any supported language, into a `Stack`."""

import re
from dataclasses import replace

from triage.domain.events import Frame, Stack
from triage.logs.ownership import mark_in_app_frames
from triage.logs.parsing.exception_lines import ExceptionChain
from triage.logs.parsing.frame_lines import MAX_TRACE_LINE_LENGTH, FrameLine, find_frame_cached, strip_tags
from triage.logs.parsing.long_messages import collapse_multiline_messages
from triage.logs.parsing.other_traces import ChainParser
from triage.logs.parsing.python_traces import convert_rich_traceback, parse_python_chain

# A text without any of these needs no parsing.
STACK_PREFILTER = re.compile(r"\n|panicked at|\.php:|\\n|\sat [^\s(]++ ?\(")

# Node prints this above an uncaught exception: the source location, the line of code, and a caret.
NODE_LOCATION = r"(?:file://)?(?P<file>node:\S+|\S+\.[cm]?[jt]s):(?P<line>\d{1,9})"
NODE_PREAMBLE = re.compile(rf"{NODE_LOCATION} *\n(?P<code>.*)\n *\^* *\n\s*")

# A line break written as "\n", before what can only be a line of a trace.
_ESCAPED_NEWLINE = re.compile(r'\\n(?:(?: |\\t)++(?:at |File \\?"|from |\S+\.go:\d)|#0 |\S+\.rb:\d+:in )')
# An escape, or the quote that closes the string after its last frame.
_ESCAPE = re.compile(r"""\\([nrt"'\\/])|(?<=[\d)])["'](?=[\s,}\]]|$)""")
_ESCAPED = {"n": "\n", "r": "", "t": "\t", None: "\n"}
# Where PHP's lines were joined with spaces: in /app/a.php:3 Stack trace: #0 /app/b.php(9): pay() #1 {main}
_JOINED_PHP_LINES = re.compile(r" +(?=Stack trace: #0 |\[stacktrace\] #0 |#\d+ (?:\S+\(\d+\): |\[internal |\{main\}))")
# Where a logger joined frames with white space: x    at Shop.Pay() in /src/Shop.cs:line 14    at Shop.Main()
_JOINED_FRAME = re.compile(r"\sat [\w$.<>/`+\[\]]++ ?\(")
_BEFORE_AT = re.compile(r"(?<!\s)\s++(?=at \S)")
# Where a Ruby report follows a log message: Job raised exception: job.rb:14:in 'Job#bill': no card (KeyError)
_BEFORE_RUBY_REPORT = re.compile(r"(?<=:) (?=[^\s:]++:\d++:in [`'][^'\n]++': .* \([A-Z][\w:]*+\)$)", re.MULTILINE)
MIN_JOINED_FRAMES = 2  # a single match could be prose
# tslog pads the exception name with spaces, and prints a frame on two lines: function, then location.
_TSLOG_EXCEPTION = re.compile(r"^ (?P<type>[A-Z]\w*+)  ", re.MULTILINE)
_TSLOG_FRAME = re.compile(r"^  • [^\t\n]*+\t(?P<function>.*)\n\t(?P<place>.+:\d++) *+$", re.MULTILINE)


def parse_stack(text: str) -> Stack | None:
    """Return the stack in `text`, or None if it contains no frame."""
    if " #0 " in text and ".php" in text:
        text = _JOINED_PHP_LINES.sub("\n", text)
    if ":in " in text:
        start, rest = text[:MAX_TRACE_LINE_LENGTH], text[MAX_TRACE_LINE_LENGTH:]
        text = _BEFORE_RUBY_REPORT.sub("\n", start, count=1) + rest
    if "\nerror stack:" in text:
        text = _convert_tslog_trace(text)
    stack = _parse_trace(text)
    if not stack and _ESCAPED_NEWLINE.search(text):
        return _parse_trace(_ESCAPE.sub(lambda escape: _ESCAPED.get(escape[1], escape[1]), text))
    if not stack and len(_JOINED_FRAME.findall(text)) >= MIN_JOINED_FRAMES:
        return _parse_trace(_BEFORE_AT.sub("\n    ", text))
    return stack


def build_stack(chain: ExceptionChain, language: str, packages: dict[Frame, str] | None = None) -> Stack | None:
    """Return the `Stack` for `chain`, or None if it has no frames. `packages` maps frames to a jar or application."""
    frames = [frame for exception in reversed(chain.exceptions) for frame in exception.frames]
    if not frames:
        return None
    outermost, *causes = chain.exceptions
    return Stack(
        exception_type=outermost.type,
        message=outermost.message,
        frames=tuple(mark_in_app_frames(frames, language, packages or {})),
        language=language,
        cause_type=(causes[-1].type or None) if causes else None,
        causes=tuple(str(exception) for exception in (*chain.siblings, *causes) if exception.type),
    )


def _convert_tslog_trace(tslog_trace: str) -> str:
    text = _TSLOG_EXCEPTION.sub(r"\g<type>: ", tslog_trace, count=1)
    return _TSLOG_FRAME.sub(
        lambda match: f"    at {match['function'].strip() or '<anonymous>'} ({match['place']})", text
    )


def _parse_trace(text: str) -> Stack | None:
    preamble = NODE_PREAMBLE.match(text)
    lines = _split_trace_lines(text[preamble.end() :] if preamble else text)
    parsed_lines = [find_frame_cached(line) for line in lines]
    frame_lines = [frame_line for frame_line in parsed_lines if frame_line]
    language = _detect_language(frame_lines, text)
    if not language:
        return None
    frames = [
        frame_line.frame if frame_line and frame_line.language == language else None for frame_line in parsed_lines
    ]
    if language == "python":
        chain = parse_python_chain(lines, frames)
    else:
        chain = ChainParser(*collapse_multiline_messages(lines, frames, language), language).parse()
    if language == "php" and "\nNext " in text:  # PHP itself prints causes first
        chain.exceptions.reverse()
    if language == "go" and not chain.exceptions[0].type and "\npanic(" in text:
        chain.exceptions[0].type = "panic"
    stack = build_stack(
        chain, language, {frame_line.frame: frame_line.package for frame_line in frame_lines if frame_line.package}
    )
    if stack and "\nDuring handling of the above exception" in text:
        handlers = stack.frames[len(stack.frames) - len(chain.exceptions[0].frames) :]
        stack = replace(stack, failed_handler=next((frame for frame in handlers if frame.in_app), None))
    if stack and preamble:
        stack = _attach_preamble_source(stack, preamble)
    return stack


def _split_trace_lines(text: str) -> list[str]:
    lines = [strip_tags(line[:MAX_TRACE_LINE_LENGTH].rstrip(" ")) for line in text.splitlines()]
    return convert_rich_traceback(lines) if "─ Traceback " in text else lines


def _detect_language(frame_lines: list[FrameLine], text: str) -> str:
    # A frame such as "at JSON.parse (<anonymous>)" fits several languages; one with a line number is unambiguous.
    for frame_line in frame_lines:
        if frame_line.frame.line:
            return frame_line.language
    if frame_lines:
        return frame_lines[0].language
    if "panicked at" in text:
        return "rust"
    return "php" if ".php:" in text else ""


def _attach_preamble_source(stack: Stack, preamble: re.Match[str]) -> Stack:
    location = (preamble["file"], int(preamble["line"]))
    frames = []
    for frame in stack.frames:
        matches_location = (frame.file, frame.line) == location
        frames.append(replace(frame, source=preamble["code"].strip()) if matches_location else frame)
    return replace(stack, frames=tuple(frames))
