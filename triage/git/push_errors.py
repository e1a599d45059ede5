"""Classifies a server's rejection of a push: transient, or missing the permission for workflow files."""

import re
from collections.abc import Callable

from triage.domain.clock import Deadline
from triage.errors import ServiceError
from triage.git.command import GitError
from triage.retry import TransientError, retry

# GitHub's check for changed workflow files timed out, or the server failed.
_TRANSIENT = re.compile(
    r"workflow can be created or updated due to timeout"
    r"|fatal error in commit_refs|remote: Internal Server Error|(?:error:|HTTP) 50[0234]\b"
)
_WORKFLOW_REJECTION = re.compile(r"refusing to allow .+? to create or update workflow(?: (?P<path>`[^`]+`))?")


class WorkflowPermissionError(GitError):
    """GitHub rejected a push because the token may not change workflow files. A retry would fail too."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"GitHub rejected the push: {path} differs between the branch and its base, and the token may not "
            "change workflow files. Set `bot-token` to a token with the `workflows` permission."
        )


def push_with_retry(push: Callable[[], object], deadline: Deadline) -> None:
    """Call `push`, which must be idempotent, and retry it after a transient rejection. Raise `GitError` on failure."""

    def attempt_push() -> None:
        try:
            push()
        except (GitError, ServiceError) as error:
            if rejection := _WORKFLOW_REJECTION.search(str(error)):
                raise WorkflowPermissionError(rejection["path"] or "a workflow file") from error
            if _TRANSIENT.search(str(error)):
                raise TransientError(ServiceError(str(error)), maybe_applied=True) from error
            raise

    try:
        retry(attempt_push, "origin", deadline, repeatable=True)
    except ServiceError as error:
        raise GitError(str(error)) from error
