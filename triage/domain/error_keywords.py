"""The keywords that classify a line as an error, shared by the log parser and the log service queries."""

from triage.domain.events import Level

LEVEL_NAMES: dict[Level, tuple[str, ...]] = {
    "debug": ("debug", "trace", "verbose", "fine", "finer", "finest", "silly", "dbg", "debu", "dbug", "trce", "vrb"),
    "info": ("info", "information", "informational", "notice", "success", "inf"),
    "warning": ("warning", "warn", "wrn"),
    "error": ("error", "err", "severe", "erro", "eror"),
    "fatal": ("fatal", "critical", "crit", "panic", "dpanic", "emerg", "emergency", "alert", "fata", "pani", "ftl"),
}

# The level values that a query matches. The numbers are pino's and bunyan's.
ERROR_LEVELS = (*LEVEL_NAMES["error"], *LEVEL_NAMES["fatal"], "50", "60")
WARNING_LEVELS = (*LEVEL_NAMES["warning"], "40")

# These indicate a crashed or killed process, which platforms often report only as a warning.
CRASH_KEYWORDS = (
    "oomkilled",
    "oomkilling",
    "oom-kill",
    "oom-killer",
    "crashloopbackoff",
    "back-off restarting",
    "segfault",
    "segmentation fault",
    "sigsegv",
    "core dumped",
    "task timed out",
    "execution timed out",
    "out of memory",
)

# A line of any level except debug can report a process termination only if it contains one of these. Log service
# queries match the same phrases, so they fetch every termination that a log file would show.
TERMINATION_PHRASES = (
    *("on signal", "by signal", "with signal", "due to signal", "sent sigkill", "sent sigabrt", "killed", "harakiri"),
    *("exit code", "exit status", "exited code", "exited status", "exited with", "process exited"),
    *("memory limit", "memory quota", "low on resource", "php fatal error", "php parse error"),
    *("not expected", "fatal state", "unstable restarts", "repeated too quickly"),
    *("status: timeout", "status: 'timeout", "status': 'timeout", 'status":"timeout', 'status": "timeout'),
)

# A line without a level is an error if it contains one of these.
FAILURE_KEYWORDS = (
    "error",
    "exception",
    "fatal",
    "panic",
    "failed",
    "failure",
    "uncaught",
    "unhandled",
    "crashed",
    "timed out",
    "deadline exceeded",
    *CRASH_KEYWORDS,
)

# Matches: "GET /cart HTTP/1.1" 502, and: method=GET path="/cart" status=502
# Log services evaluate this too, so it uses only the syntax that RE2, PCRE and Python share.
SERVER_ERROR = r'(?:HTTP\x2f[\d.]+\\?"? (?:status: )?|\b(?:GET|POST|PUT|PATCH|DELETE) \x2f\S* | path=.* status=)5\d\d\b'
