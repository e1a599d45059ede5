"""Checks each write request against the allowed types and the caps, then executes it. Failures are isolated."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

from triage.domain.run_log import RunLog
from triage.domain.tickets import PullRequest, Ticket
from triage.errors import TriageError, WriteRejectedError
from triage.memory.schema import Fix
from triage.outputs.constraints import OutputConstraints
from triage.outputs.pull_requests import PullRequestWriter
from triage.outputs.requests import Request, WriteFunction, WriteResult
from triage.outputs.tickets import TicketWriter


class Writer(Protocol):
    """Executes the requests whose `type` is in `output_types`. Only the gate calls a writer during a run."""

    output_types: ClassVar[tuple[str, ...]]

    def open_session(self, requests: Sequence[Any]) -> AbstractContextManager[WriteFunction]:
        """Acquire what `requests` need, and provide the function that executes one of them."""


class Gate:
    """The steps' only way to change a ticket or a PR. In a preview, every writer is staged and changes nothing."""

    def __init__(
        self,
        tickets: TicketWriter,
        pull_requests: PullRequestWriter,
        feature_writers: Sequence[Writer],
        run_log: RunLog,
        run_cap: int,
        allowed: Collection[str],
    ) -> None:
        self.write_results: list[WriteResult] = []
        self._tickets = tickets
        self._pull_requests = pull_requests
        self._writers: Sequence[Writer] = (tickets, pull_requests, *feature_writers)  # in execution order
        self._run_log = run_log
        self._max_writes = run_cap
        self._allowed_types = allowed
        self._run_limits = run_cap, allowed

    def restrict_writes(self, max_writes: int, allowed: Collection[str]) -> None:
        """Apply a later workflow's own `safe_outputs`, within those of the run."""
        run_cap, run_allowed = self._run_limits
        self._max_writes = min(run_cap, len(self._counted_writes) + max_writes)
        self._allowed_types = set(run_allowed).intersection(allowed)

    @property
    def remaining_writes(self) -> int:
        """The number of writes that the run may still make."""
        return self._max_writes - len(self._counted_writes)

    @property
    def _counted_writes(self) -> list[WriteResult]:
        """The writes that count toward the caps. A failed write may have been applied, so it counts too."""
        return [write_result for write_result in self.write_results if write_result.status != "refused"]

    def is_allowed(self, output_type: str) -> bool:
        return output_type in self._allowed_types

    def check_caps(self, node: str, caps: Mapping[str, int], output_type: str, queued: Sequence[Request] = ()) -> None:
        """Raise `WriteRejectedError` if `node` may not make another write of `output_type` after those in `queued`."""
        if output_type not in caps or output_type not in self._allowed_types:
            raise WriteRejectedError(f"{node} may not write a {output_type}: add it to the node's `outputs`.")
        previous_writes = [
            write_result
            for write_result in self._counted_writes
            if (write_result.node, write_result.type) == (node, output_type)
        ]
        queued_writes = [request for request in queued if request.type == output_type]
        if len(previous_writes) + len(queued_writes) >= caps[output_type]:
            raise WriteRejectedError(f"{node} has reached its cap of {caps[output_type]} for {output_type}.")
        if len(queued) >= self.remaining_writes:
            raise WriteRejectedError(f"The run has reached its cap of {self._max_writes} writes.")

    def execute_requests(
        self,
        node: str,
        caps: Mapping[str, int],
        requests: Sequence[Request],
        constraints: OutputConstraints | None = None,
    ) -> list[WriteResult]:
        """Execute `requests`, ticket writes first, and return their results."""
        start_index = len(self.write_results)
        constraints = constraints or OutputConstraints((), {}, self.get_ticket)
        requests = list(map(constraints.add_prefix_and_labels, requests))
        for writer in self._writers:
            writer_requests = [request for request in requests if request.type in writer.output_types]
            with writer.open_session(writer_requests) as write:
                for request in writer_requests:
                    self._attempt_write(node, caps, constraints, request, write)
        return self.write_results[start_index:]

    # These three edits accompany a fix attempt. They do not count toward the caps, and have no `WriteResult`.

    def mark_in_progress(self, ticket: str) -> None:
        """Move `ticket` to the tracker's in-progress state, if `pr` is allowed. A failure is logged as a warning."""
        if self.is_allowed("pr"):
            self._pull_requests.mark_in_progress(ticket)

    def clear_in_progress(self, ticket: str) -> None:
        """Move `ticket` out of the in-progress state, if `pr` is allowed. A failure is logged as a warning."""
        if self.is_allowed("pr"):
            self._pull_requests.clear_in_progress(ticket)

    def append_to_body(self, ticket: str, text: str) -> None:
        """Append `text` once to a `ticket` that sweny filed, if `comment` is allowed. A failure raises."""
        if self.is_allowed("comment"):
            self._tickets.append_to_body(ticket, text)

    def get_ticket(self, reference: str) -> Ticket:
        """Return a ticket, which may be a staged one. Raise `WriteRejectedError` if `reference` matches none."""
        return self._tickets.get_ticket(reference)

    def get_filed_ticket(self, ticket: str) -> Ticket | None:
        """Return `ticket` if this run filed or staged it."""
        return self._tickets.filed.get(ticket)

    def find_blocking_pr(self, ticket: str) -> PullRequest | None:
        """Return the PR that blocks a new one for `ticket`. Raise `WriteRejectedError` at `max-open-prs`."""
        return self._pull_requests.find_blocking_pr(ticket)

    def is_pushed(self, fix: Fix) -> bool:
        """Return whether a PR can still be opened from the branch of `fix`."""
        return self._pull_requests.is_pushed(fix)

    def _attempt_write(
        self,
        node: str,
        caps: Mapping[str, int],
        constraints: OutputConstraints,
        request: Request,
        write: WriteFunction,
    ) -> None:
        write_result = WriteResult(node, request.type)
        try:
            self.check_caps(node, caps, request.type)
            constraints.check_ticket(request)
            write(request, write_result)
        except WriteRejectedError as rejection:
            write_result.status = "refused"
            write_result.reason = str(rejection)
        except TriageError as error:
            write_result.reason = str(error)
            self._run_log.log_error(f"A write ({write_result.type}) failed. {error}")
        finally:
            if write_result.status == "failed" and not write_result.reason:
                write_result.reason = "The run ended during this write, which may have been made."
            self.write_results.append(write_result)
