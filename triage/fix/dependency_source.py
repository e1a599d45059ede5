"""The `read_dependency` tool, which reads the source of installed dependencies outside the repository's files."""

import shlex
from collections.abc import Callable

from triage.domain.tools import Tool, build_parameter_schema
from triage.errors import ToolError
from triage.git.files import MAX_LINES
from triage.sandbox.base import CommandResult

# Setup installs dependencies in the project, the sandbox's home directory or the toolchain's directories.
_SEARCH_ROOTS = '. "$HOME" /usr/local/lib /usr/local/bundle /usr/local/cargo /var/lib/gems /go'
_DEPENDENCY_DIRECTORIES = "site-packages|dist-packages|node_modules|vendor|gems|pkg/mod|registry/src"
_MAX_LISTED_FILES = 60


def build_dependency_tool(run_script: Callable[[str], CommandResult]) -> Tool:
    """Build the `read_dependency` tool. `run_script` runs a shell script in the sandbox after setup."""

    def read_dependency(path: str, start: int = 1) -> str:
        path_suffix = path.strip("/")
        if not path_suffix or "\n" in path_suffix:
            raise ToolError("path must be a package name or the path of a file in a package.")
        find_command = (
            f"find {_SEARCH_ROOTS} -type f ! -name '*.pyc' 2>/dev/null | grep -E '/({_DEPENDENCY_DIRECTORIES})/'"
        )
        find_output = run_script(f"{find_command} | grep -F -e {shlex.quote('/' + path_suffix)} | head -n 2000").output
        matches = sorted((name for name in find_output.splitlines() if f"/{path_suffix}" in name), key=len)
        if not matches:
            raise ToolError(f"No installed dependency has {path}.")
        file = next((name for name in matches if name.endswith(f"/{path_suffix}")), None)
        if file is None:
            return "\n".join(matches[:_MAX_LISTED_FILES])
        first_line = max(start, 1)
        return run_script(f"cat -n {shlex.quote(file)} | sed -n '{first_line},{first_line + MAX_LINES - 1}p'").output

    return Tool(
        "read_dependency",
        "Read a file of an installed dependency, or list a package's files.",
        build_parameter_schema({"path": "string: a package's name, or the end of a file's path", "start?": "integer"}),
        read_dependency,
        truncation_hint="Give a later start.",
    )
