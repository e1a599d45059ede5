"""Matches a test's output against the reported error."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from triage.domain.events import LOGGED_MESSAGE, Frame, Stack

JS_EXTENSIONS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")  # a .js file may be built from a .ts one
MIN_MESSAGE_LENGTH = 10  # a shorter part of a message could occur in any output

_PANIC_EXTENSIONS = (".go", ".rs")
FAILED_ASSERTION = re.compile(
    r"""
      Assertion\w*(?:Error|Failure) | ERR_ASSERTION | ComparisonFailure | assertion.*\ failed
    | ^E\ +(?:assert\ |Failed:\ )            # pytest: E   assert 1 == 2
    | expect\(.*\)\.                         # Jest: expect(received).toBe(expected)
    | ^\s*(?:diff|compare|operator):\        # tap and tape: compare: ===
    | ^[ \t]+\S+_test\.go:\d+:\              # Go: cart_test.go:9: got 1
    | ExpectationNotMetError | ^[ \t]*Failure/Error:\ expect  # RSpec
    | ^(?:\ *\d+\)\ )?Failure:               # Minitest
    | Failed\ asserting                      # PHPUnit
    """,
    re.VERBOSE | re.MULTILINE,
)
# Go and Rust have no exception types: a panic's kind is in its message.
_PANIC_KIND = re.compile(
    r"nil pointer|nil map|index out of (range|bounds)|slice bounds|divide by zero|interface conversion|closed channel"
    r"|concurrent map|with overflow|`None` value|`Err` value"
)
# the parts that may differ between two events
_VARIABLE_PART = re.compile(r"""'[^']*'|"[^"]*"|\[[^\]]*\]|\S*\d\S*|[\n'"]""")
_JS_BUNDLE_PATH = r"\b(?:dist|build|out|lib)/\S*\.[cm]?js"
_FUNCTION_DECORATION = re.compile(r"<\w+>| \[as .*|\.func[\d.]+$|\{\{closure\}\}")  # <anonymous>, main.Serve.func1


@dataclass(frozen=True)
class ErrorSignature:
    """The reported error. If all fields are empty, any failed assertion reproduces it."""

    exception_type: str | None = None
    frame: Frame | None = None  # the source location, if known
    cause_type: str | None = None  # what the frame threw, when production wrapped it in another exception
    message: str = ""
    deployed_frame: Frame | None = None  # as production reported it, if that differs from `frame`
    log: str = field(default="", repr=False)  # the reported events, which may name a failed test

    @classmethod
    def from_stack(cls, stack: Stack | None, source_frame: Frame | None = None) -> ErrorSignature:
        """Build the signature of `stack`. `source_frame` is the source location of its innermost in-app frame."""
        if stack is None or stack.exception_type == LOGGED_MESSAGE:  # nothing is thrown, so no test prints its trace
            return cls()
        frame = stack.frame
        if frame is None:
            return cls(stack.exception_type, None, stack.cause_type, stack.message)
        error_type = stack.exception_type
        if frame.file.endswith(_PANIC_EXTENSIONS) and (panic := _PANIC_KIND.search(stack.message)):
            error_type = panic[0]
        if source_frame is None or source_frame == frame:
            return cls(error_type, frame, stack.cause_type, stack.message)
        return cls(error_type, source_frame, stack.cause_type, stack.message, deployed_frame=frame)

    @property
    def type_names(self) -> set[str]:
        """The type names of the exception and its cause, without their packages."""
        return {_strip_package(error_type) for error_type in (self.exception_type, self.cause_type) if error_type}

    def describe_mismatch(self, output: str) -> str | None:
        """Describe how the failure in `output` differs from this error, or return None if it matches."""
        error_types = [error_type for error_type in (self.exception_type, self.cause_type) if error_type]
        if (
            error_types
            and not any(_has_exception(output, error_type) for error_type in error_types)
            and not self._matches_message(output)
        ):
            return f"not with {error_types[0]}"
        if self.frame and not self._matches_location(output):
            return f"not in {self.frame.function or 'the code'} of {self.frame.file}"
        if not error_types and not self.frame and not FAILED_ASSERTION.search(output):
            return "not on an assertion"
        return None

    def is_thrown_in(self, path: str) -> bool:
        """Return True if the error is thrown in `path`. Compare file names only: a frame may have a deploy path."""
        return bool(self.frame and re.fullmatch(_build_file_pattern(self.frame), PurePosixPath(path).name))

    def find_trace_lines(self, output: str, path: str) -> set[int]:
        """Return the line numbers in exactly `path` where a trace in `output` passes through the frame's function."""
        if self.frame is None:
            return set()
        return _find_frame_lines(output, self.frame, re.escape(PurePosixPath(path).name))

    def _matches_message(self, output: str) -> bool:
        """Return True if `output` has the message. Some runners omit the type, as Node does for a plain `Error`."""
        constant_text = max((part.strip() for part in _VARIABLE_PART.split(self.message)), key=len)
        if len(constant_text) < MIN_MESSAGE_LENGTH:
            constant_text = self.message.strip()
            return bool(constant_text and re.search(rf"""(?m)error: ['"]?{re.escape(constant_text)}['"]?$""", output))
        return constant_text in output

    def _matches_location(self, output: str) -> bool:
        for frame in (self.frame, self.deployed_frame):
            if frame is None:
                continue
            if _find_frame_lines(output, frame, _build_file_pattern(frame)):
                return True
            # Tests may import a bundle, in which only the function keeps its name.
            name = _get_function_name(frame)
            if name and frame.file.endswith(JS_EXTENSIONS) and re.search(rf"\b{name}\b.*{_JS_BUNDLE_PATH}:\d", output):
                return True
        return False


def _find_frame_lines(output: str, frame: Frame, file_pattern: str) -> set[int]:
    location_pattern = re.compile(rf'(?<![\w.-]){file_pattern}(?:", line |:)(\d+)')
    name = _get_function_name(frame)
    lines = ["", *output.splitlines(), ""]
    line_numbers = set()
    for index, line in enumerate(lines):
        if not (match := location_pattern.search(line)):
            continue
        context = line
        if frame.file.endswith(_PANIC_EXTENSIONS):  # Go and Rust print the function on the line above
            context = f"{lines[index - 1]}\n{line}"
        elif frame.file.endswith(JS_EXTENSIONS):  # Jest names it in its caller's frame, on the line below
            context = f"{line}\n{lines[index + 1]}"
        if not name or re.search(rf"\b{name}\b", context) or int(match[1]) == frame.line:
            line_numbers.add(int(match[1]))
    return line_numbers


def _get_function_name(frame: Frame) -> str:
    """Return the function's name without its class or package, or an empty string if it is anonymous."""
    names = re.findall(r"\w+", _FUNCTION_DECORATION.sub("", frame.function or ""))
    if not names or names[-1] == "Object":
        return ""
    return str(names[-1])


def _has_exception(output: str, error_type: str) -> bool:
    if _PANIC_KIND.fullmatch(error_type):
        return error_type in output
    if error_type == "panic" or error_type.startswith("runtime."):  # the second is Sentry's name for one
        return bool(re.search("panic|fatal error", output))
    if error_type == "expect":  # Jest prints no name for a failed assertion
        return "expect(" in output
    name = re.escape(_strip_package(error_type))
    type_pattern = rf"(?<!except )\b{name}(?::|$| \[| at |\)$|>$)"  # KeyError: 'name'; Class: <KeyError>
    return bool(re.search(rf"(?m){type_pattern}|name: '{name}'|<{name} ?[:(]", output))


def _strip_package(error_type: str) -> str:
    return re.split(r"[.:\\$]", error_type)[-1]


def _build_file_pattern(frame: Frame) -> str:
    file = PurePosixPath(frame.file.replace("\\", "/").partition("?")[0])
    extensions = JS_EXTENSIONS if file.suffix in JS_EXTENSIONS else (file.suffix,)
    return f"{re.escape(file.stem)}(?:{'|'.join(map(re.escape, extensions))})"
