"""Creates frames and normalizes a stack to the names that are stable across deploys."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from triage.domain.events import Frame, Stack
from triage.logs.libraries import is_library

FRAME_CACHE_SIZE = 1 << 16  # a few frames per group at the maximum group count
MIN_MINIFIED_COLUMN = 300  # handwritten lines are shorter
MIN_RECURSION_COUNT = 3  # a function with this many frames is part of the recursion

# Matches a lambda's generated name and captures the enclosing function.
_LAMBDA = re.compile(
    r"""lambda\$(\w+)\$\d+                          # Java: lambda$total$0
    | <(\w+)>[a-z]__[\w|]+ (?:\.MoveNext)?          # C#: <Total>d__2.MoveNext
    | \$(\w+)(?:\$\w+)*\.invoke(?:Suspend)?$        # Kotlin: $total$1.invoke
    """,
    re.VERBOSE,
)
# The parts of a function's name that a compiler or a runtime adds.
_GENERATED_NAME_PARTS = re.compile(
    r"""\ \[as\ .* | ^(?:async|new)\  | ^(?:Object|Function|Module|module\.exports|exports)\.   # JavaScript
    | ^(?:(?:block|rescue|ensure)(?:\ \(\d+\ levels\))?\ in\ )+                                 # Ruby
    | _{2,3}\d{6,}_\d+$                                                    # Rails: _show_html_erb__1203948_21440
    | ::h[0-9a-f]{16}$ | \{\{closure\}\} | \{closure[^}]*\} | \ as\ [^>]*                       # Rust and PHP
    | \.(?:func|gowrap)\d+(?:\.\d+)* | \[[^\]]*\]                                               # Go
    | <(?:anonymous|lambda|locals|\w+comp|genexpr)>                                             # Python
    | <>c\w* | `\d+                                                                             # .NET
    | \$(?:lambda[$-])?\d+ | \$default                                                          # the JVM
    """,
    re.VERBOSE,
)
_IDENTIFIER = re.compile(r"\w+")

_SCRIPT = re.compile(r"\.(?:[cm]?js|bundle|jsbundle)$")
_HASH_WITH_DIGIT = re.compile(r"[.-](?=\w*\d)\w{8,}$")  # main.3f2a9c1b
# Vite's and esbuild's hash is any eight characters of base64: basket-CwRtzLqK, but not use-CartItem.
_BASE64_HASH = re.compile(r"[.-](?=[^A-Z]*[A-Z])(?![A-Z]{0,3}(?:-?[A-Z]?[a-z]{2,}+)+$)[\w-]{8}$")
_NUMBERED_CHUNK = re.compile(r"\d+|[0-9a-f]{8,}|(?:chunk)?[-.]?\d*\.?chunk")  # 412, fd9d1056, 7.chunk
_BUNDLE_PATH = re.compile(r"\.min\.|/_?\.?next/|/chunks?/|/static/js/")
_MINIFIED_NAME = re.compile(r"[\w$]{1,2}")
# Matches `t` in: t.map is not a function; (evaluating 'e.total'); Cannot access 'n' before initialization
_MINIFIED_VARIABLE = re.compile(
    r"""(?<![\w$.]) [A-Za-z_$][\w$]?
    (?: (?=\.[\w$]) | (?=\ is\ (?:not|undefined|null)) | (?='\ before) | (?=[(\[]) )""",
    re.VERBOSE,
)

# These file names are common, so they are qualified with their directory unless it is the deploy root.
_COMMON_FILE = re.compile(
    r"index|__init__|mod|page|(?:view|model|route|router|task|serializer|form|util|handler|service|controller)s?|api"
)
_DEPLOY_ROOT = re.compile(
    r"""(?:^|/) (?: app|src|current|dist|build|lib|code|task|workspace|html|www|\.*
                  | [^/]*\d[^/]*                                                    # releases/20260101
                  | (?:srv|opt|www|home|releases|var|mnt|tmp|deploys?|data|usr/\w+|(?:home|Users)/[^/]+) /[^/]+
                ) $
    | ^(?:\w:)?/[^/]*$                                                              # /shop
    """,
    re.VERBOSE,
)
_DEPENDENCY_DIRECTORY = re.compile(r"/(?:node_modules|vendor|\.?v?env)/")
_STACK_OVERFLOW = re.compile("Recursion|StackOverflow|SystemStack")


class _FrameName(NamedTuple):
    module: str
    owner: str  # the class name, unless it equals the module name
    function: str  # empty when it is anonymous or minified

    def __str__(self) -> str:
        return f"{self.module}:{self.function}"


@lru_cache(maxsize=FRAME_CACHE_SIZE)
def make_frame(
    file: str, line: int | None, function: str | None, column: int | None = None, source: str | None = None
) -> Frame:
    """Return a frame with `in_app` set unless it belongs to a known library."""
    return Frame(file, line, function, not is_library(file, function), column, source)


@lru_cache(maxsize=1024)
def get_short_type(name: str) -> str:
    """Return the exception type `name` without its package."""
    return re.split(r"[.$:\\+]", name)[-1]


def get_short_function(frame: Frame) -> str:
    """Return the function name without its package and generated parts, or "" if it is anonymous or minified."""
    return _get_frame_name(frame).function


def is_minified(frame: Frame) -> bool:
    """Return whether a minifier generated the function name, which then changes between builds."""
    if not frame.column or not _is_bundled(frame.file, frame.column):
        return False
    return bool(_MINIFIED_NAME.fullmatch((frame.function or "_").rpartition(".")[2]))


def get_stable_message(stack: Stack) -> str:
    """Return the exception message with minified variable names masked."""
    if stack.frame and is_minified(stack.frame):
        return _MINIFIED_VARIABLE.sub("_", stack.message)
    return stack.message


def get_call_path(stack: Stack) -> list[str]:
    """Return the innermost in-app frame names, up to the first caller outside the module that threw."""
    app_frames = [frame for frame in stack.frames if frame.in_app]
    app_frames = app_frames or [frame for frame in stack.frames if not is_library(frame.file, frame.function)]
    if not app_frames:
        return []
    roots = _find_deploy_roots(stack)
    names = [_get_frame_name(frame, roots) for frame in app_frames]
    if _STACK_OVERFLOW.search(stack.exception_type) or "call stack size" in stack.message:
        # The point in the cycle at which the stack overflows is arbitrary.
        names = sorted(name for name, count in Counter(names).items() if count >= MIN_RECURSION_COUNT) or names
    path = [names[0].owner]
    for name in names:
        path.append(str(name))
        if name.module != names[0].module:
            break
    if stack.failed_handler:
        path.append(str(_get_frame_name(stack.failed_handler, roots)))
    return list(dict.fromkeys(path))


def get_outer_callers(stack: Stack) -> list[str]:
    """Return the in-app functions outside the call path, which do not affect the fingerprint."""
    path, roots = get_call_path(stack), _find_deploy_roots(stack)
    names = [str(_get_frame_name(frame, roots)) for frame in stack.frames if frame.in_app]
    return [name for name in dict.fromkeys(names) if name not in path]


def _find_deploy_roots(stack: Stack) -> frozenset[str]:
    """Return the deploy's root directories: those that contain its dependencies or its entry script."""
    files = [frame.file.replace("\\", "/") for frame in stack.frames]
    roots = {file[: match.start()] for file in files if (match := _DEPENDENCY_DIRECTORY.search(file))}
    if stack.frames[-1].function == "<module>":
        roots.add(files[-1].rpartition("/")[0])
    return frozenset(roots)


def _is_bundled(file: str, column: int) -> bool:
    """Return whether `file` is the output of a bundler."""
    path = file.partition("?")[0]
    if not _SCRIPT.search(path):
        return False
    stem = path.rpartition("/")[2].rpartition(".")[0]
    return column >= MIN_MINIFIED_COLUMN or bool(_BUNDLE_PATH.search(path)) or _normalize_script_name(stem) != stem


def _get_frame_name(frame: Frame, deploy_roots: frozenset[str] = frozenset()) -> _FrameName:
    return _normalize_frame_name(frame.file, None if is_minified(frame) else frame.function, deploy_roots)


@lru_cache(maxsize=FRAME_CACHE_SIZE)
def _normalize_frame_name(file: str, function: str | None, deploy_roots: frozenset[str]) -> _FrameName:
    unwrapped = _LAMBDA.sub(lambda match: f".{match[match.lastindex or 0]}", function or "")
    *_, owner, name = ["", "", *_IDENTIFIER.findall(_GENERATED_NAME_PARTS.sub("", unwrapped))]
    directory, _, file_name = file.replace("\\", "/").partition("?")[0].rpartition("/")
    stem = file_name.rpartition(".")[0] or file_name
    if "." not in file_name:
        module = owner
    elif _SCRIPT.search(file_name):
        module = _normalize_script_name(stem)
    else:
        module = _HASH_WITH_DIGIT.sub("", stem)
    if not owner[:1].isupper() or owner.removesuffix("Kt").lower() == module.replace("_", "").lower():
        owner = ""
    if _COMMON_FILE.fullmatch(module) and directory not in deploy_roots and not _DEPLOY_ROOT.search(directory):
        module = f"{directory.rpartition('/')[2]}/{module}"
    return _FrameName(module, owner, name)


def _normalize_script_name(stem: str) -> str:
    """Return `stem` without the hash or chunk number that a bundler added."""
    name = stem.removesuffix(".chunk")
    name = (_BASE64_HASH if _BASE64_HASH.search(name) else _HASH_WITH_DIGIT).sub("", name)
    return "chunk" if _NUMBERED_CHUNK.fullmatch(name) else name
