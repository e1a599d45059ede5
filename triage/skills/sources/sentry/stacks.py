"""Builds the stack of a Sentry event, in the API's format (camel case) or a webhook's (snake case)."""

from dataclasses import replace

from triage.domain.events import LOGGED_MESSAGE, Frame, Stack
from triage.domain.tools import Json
from triage.skills.sources.queries import get_first_field
lazy from triage.logs.libraries import is_library

# Sentry's platforms, as the languages for which `triage.logs.ownership` corrects in-app flags.
_LANGUAGES = {"java": "java", "python": "python", "ruby": "ruby", "php": "php", "go": "go", "csharp": "dotnet"}
# These SDKs flag no frame outside the configured packages or project root, and Sentry stores a missing flag as false.
_OPTIONAL_IN_APP_FLAGS = ("java", "python")


def get_interface(event: Json, name: str) -> Json:
    """Return a part of the event, such as `exception`. The API lists it in `entries`, and a webhook under `name`."""
    entries = (entry["data"] for entry in event.get("entries") or () if entry["type"] == name)
    interface = next(entries, event.get(name))
    return interface if isinstance(interface, dict) else {}


def list_exceptions(event: Json) -> list[Json]:
    """Return the event's exceptions, deepest cause first. A message that has a stack counts as one."""
    exceptions: list[Json] = get_interface(event, "exception").get("values") or []
    if any(map(list_raw_frames, exceptions)):
        return exceptions
    *causes, outermost = exceptions or [_build_message_exception(event)]
    stacktrace = get_interface(event, "stacktrace") or _find_failing_thread(event, outermost).get("stacktrace")
    return [*causes, outermost | {"stacktrace": stacktrace}] if stacktrace else exceptions


def list_raw_frames(exception: Json) -> list[Json]:
    """Return the frames, innermost first. Sentry lists the frame that threw last."""
    return ((exception.get("stacktrace") or {}).get("frames") or [])[::-1]


def build_event_stack(event: Json) -> Stack | None:
    return build_stack(list_exceptions(event), _LANGUAGES.get(get_first_field(event, ["platform"]), ""))


def build_stack(exceptions: list[Json], language: str = "") -> Stack | None:
    """Build the stack of a chain of exceptions, of which Sentry lists the deepest cause first."""
    exceptions, disposal_errors = _unwrap_suppressed_errors(exceptions)
    if not exceptions:
        return None
    *causes, outermost = exceptions
    frames = [parse_frame(frame, language) for exception in exceptions for frame in list_raw_frames(exception)]
    if language in _OPTIONAL_IN_APP_FLAGS and not any(frame.in_app for frame in frames):
        frames = [replace(frame, in_app=not is_library(frame.file, frame.function)) for frame in frames]
    failed_handler = None
    if any(_get_source(exception) == "__context__" for exception in exceptions):
        handler_frames = frames[len(frames) - len(list_raw_frames(outermost)) :]
        failed_handler = next((frame for frame in handler_frames if frame.in_app), None)
    return Stack(
        outermost.get("type") or "Error",
        outermost.get("value") or "",
        tuple(frames),
        language,
        cause_type=causes[0].get("type") if causes else None,
        failed_handler=failed_handler,
        causes=tuple(f"{cause.get('type')}: {cause.get('value') or ''}" for cause in disposal_errors + causes[::-1]),
    )


def parse_frame(frame: Json, language: str = "") -> Frame:
    path = get_first_field(frame, ["absPath", "abs_path", "filename", "module"])
    if get_first_field(frame, ["map", "mapUrl", "data.sourcemap"]) and path.startswith("http"):
        # the line is that of the source, and no longer of the bundle
        path = get_first_field(frame, ["filename"]) or path
    function = frame.get("function")
    if frame.get("module") and (language == "java" or path.endswith((".java", ".kt", ".scala"))):
        function = f"{frame['module']}.{function}"
        if path == frame["module"]:  # a generated class has no file
            path = "Unknown Source"
    in_app_flag = frame.get("inApp", frame.get("in_app"))
    in_app = not is_library(path, function) if in_app_flag is None else bool(in_app_flag)
    line = frame.get("lineNo") or frame.get("lineno")
    source = dict(frame.get("context") or ()).get(line) or frame.get("context_line") or ""
    return Frame(path, line, function, in_app, frame.get("colNo") or frame.get("colno"), source.strip() or None)


def _build_message_exception(event: Json) -> Json:
    """Represent a message as an exception. sentry-go reports `panic("text")` as a message of level `fatal`."""
    levels = [tag["value"] for tag in event.get("tags") or () if isinstance(tag, dict) and tag.get("key") == "level"]
    is_panic = event.get("platform") == "go" and "fatal" in (event.get("level"), *levels)
    return {"type": "panic" if is_panic else LOGGED_MESSAGE, "value": get_first_field(event, ["title", "message"])}


def _find_failing_thread(event: Json, exception: Json) -> Json:
    """Return the thread that `exception` names, else the crashed one, else the current one, else the only one."""
    threads = [thread for thread in get_interface(event, "threads").get("values") or () if thread]
    thread_id = get_first_field(exception, ["threadId", "thread_id"])
    candidates = [
        *(thread for thread in threads if thread_id and get_first_field(thread, ["id"]) == thread_id),
        *(thread for thread in threads if thread.get("crashed")),
        *(thread for thread in threads if thread.get("current") or len(threads) == 1),
    ]
    return candidates[0] if candidates else {}


def _unwrap_suppressed_errors(exceptions: list[Json]) -> tuple[list[Json], list[Json]]:
    """Replace each JavaScript `SuppressedError` by the error of its `using` block.

    Return the remaining chain, and the errors that disposal threw, with their causes.
    """
    wrapper_ids = {
        get_first_field(exception, ["mechanism.parent_id"])
        for exception in exceptions
        if _get_source(exception) == "suppressed" and list_raw_frames(exception)
    }
    wrapper_ids &= {_get_id(exception) for exception in exceptions if exception.get("type") == "SuppressedError"}
    chain: list[Json] = []
    disposal_errors: list[Json] = []
    for exception in reversed(exceptions):  # parents first
        parent_id = get_first_field(exception, ["mechanism.parent_id"])
        is_disposal_error = parent_id in wrapper_ids and _get_source(exception) == "error"
        if is_disposal_error or parent_id in map(_get_id, disposal_errors):
            disposal_errors.append(exception)
        elif _get_id(exception) not in wrapper_ids:
            chain.insert(0, exception)
    return chain, disposal_errors


def _get_id(exception: Json) -> str:
    return get_first_field(exception, ["mechanism.exception_id"])


def _get_source(exception: Json) -> str:
    """Return the property by which the exception's parent refers to it, such as `cause`."""
    return get_first_field(exception, ["mechanism.source"])
