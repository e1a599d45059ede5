"""Applies the constraints under a node's `outputs` to its requests, whether a model or a built-in step made them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from triage.domain.tickets import Ticket
from triage.domain.tools import Json
from triage.engine.restrictions import Output, resolve_pin
from triage.errors import WriteRejectedError
from triage.outputs.requests import (
    CommentRequest,
    IssueRequest,
    PullRequestRequest,
    ReopenRequest,
    Request,
    compute_title_key,
)


@dataclass(frozen=True)
class OutputConstraints:
    outputs: Sequence[Output]
    run_input: Json
    get_ticket: Callable[[str], Ticket]

    def add_prefix_and_labels(self, request: Request) -> Request:
        """Return `request` with the `title_prefix` and the `labels` of its output."""
        output = self._find_output(request.type)
        if output is None or not isinstance(request, IssueRequest | PullRequestRequest):
            return request
        prefix = output.title_prefix or ""
        title = request.title.removeprefix(prefix)
        labels = (*request.labels, *output.labels)
        if isinstance(request, PullRequestRequest):
            return replace(request, title=title, title_prefix=prefix, labels=labels)
        keys = request.keys or (compute_title_key(request.title),)  # so that a new prefix does not cause a duplicate
        return replace(request, title=prefix + title, labels=labels, keys=keys)

    def get_pinned_ticket(self, output_type: str) -> str | None:
        """Return the id of the ticket that `number` pins. Raise `WriteRejectedError` if the pin names no ticket."""
        output = self._find_output(output_type)
        if output is None or output.number is None:
            return None
        reference = resolve_pin(output.number, self.run_input)
        if not reference:
            raise WriteRejectedError(f"`number` of the {output_type} output names an input that is not set.")
        return self.get_ticket(reference).id

    def check_ticket(self, request: Request) -> None:
        """Raise `WriteRejectedError` if `request` changes a ticket other than the pinned one."""
        if not isinstance(request, CommentRequest | ReopenRequest):
            return
        pinned_id = self.get_pinned_ticket(request.type)
        if pinned_id and self.get_ticket(request.ticket).id != pinned_id:
            raise WriteRejectedError(f"`number` pins the {request.type} output to {pinned_id}, not {request.ticket}.")

    def _find_output(self, output_type: str) -> Output | None:
        return next((output for output in self.outputs if output.type == output_type), None)
