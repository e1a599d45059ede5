"""Sends one conversation's requests, applying the budget, the retry policy and the deadline to each."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from triage.agent.budget import RunBudget
from triage.agent.conversation import (
    Conversation,
    ConversationSetup,
    ModelReply,
    ToolResult,
    UnexpectedApiResponseError,
    dump_compact_json,
)
from triage.agent.error_responses import PAYMENT_REQUIRED, ErrorResponse
from triage.agent.options import WORKSPACE_ID
from triage.agent.prices import TokenCounts
from triage.domain.agent import AgentError, CredentialError, Usage
from triage.errors import ServiceError
from triage.http import Api, UnreachableError
from triage.retry import MAX_ATTEMPTS, retry

READ_TIMEOUT_SECONDS = 600.0  # the maximum time without data
TOTAL_TIMEOUT_SECONDS = 1800.0
MAX_MODEL_ATTEMPTS = 13  # with the backoff delays, these outlast a three-minute outage
# Both overestimate the cost. They are used only if the service reported no token count.
BYTES_PER_TOKEN = 2
TOKENS_PER_SECOND = 200
# Some services return 400 for an account or model error, although the request is valid.
_ACCOUNT_ERROR = re.compile(r"api.key|credit|billing|quota|(spend|usage) limit|data retention", re.IGNORECASE)
_UNKNOWN_MODEL_ERROR = re.compile(
    r"model.{0,80}(not found|not exist|is invalid)|(invalid|unknown) model", re.IGNORECASE
)
# Matches: "anthropic-workspace-id is required", "Workspace `wrkspc_01` not found."
_WORKSPACE_ERROR = re.compile(r"anthropic-workspace-id|^Workspace \S+ not found")


@dataclass(frozen=True)
class ModelService:
    api: Api
    start_conversation: Callable[[ConversationSetup], Conversation]
    model: str
    small_model: str
    resolve_model_id: Callable[[str], str] = str  # translates a user-supplied model name
    max_output_tokens: int = 32_000
    read_only_shell: bool = False


class MeteredConversation:
    def __init__(
        self, service: ModelService, setup: ConversationSetup, budget: RunBudget, usage: Usage, max_output_tokens: int
    ) -> None:
        self._api = service.api
        self._model = setup.model
        self._budget = budget
        self._usage = usage
        self._max_output = max_output_tokens
        self._conversation = service.start_conversation(setup)
        self._history_tokens = _estimate_tokens(setup.system, dump_compact_json(setup.tools))  # the history, in tokens
        self._lost_response_count = 0  # for the current request

    @property
    def _min_output(self) -> int:
        return min(self._conversation.min_output_tokens, self._max_output)

    def close(self) -> None:
        self._conversation.close()

    def is_nearly_spent(self, results: Sequence[ToolResult], text: str) -> bool:
        return self._budget.is_nearly_spent(
            self._model, self._estimate_input_tokens(results, text), self._conversation.min_output_tokens
        )

    def get_output_limit(self) -> int:
        """Return the next request's output token limit. Raise `BudgetError` if the budget cannot cover it."""
        return self._budget.get_output_limit(self._model, self._history_tokens, self._min_output, self._max_output)

    def request_reply(self, results: Sequence[ToolResult], text: str, attempts: int = MAX_MODEL_ATTEMPTS) -> ModelReply:
        """Send the results of the last reply's calls and any text, and return the next reply."""
        self._history_tokens = self._estimate_input_tokens(results, text)
        self._conversation.add_input(results, text)
        self._lost_response_count = 0
        try:
            reply = retry(
                self._attempt_request, self._api.name, self._api.deadline, repeatable=True, max_attempts=attempts
            )
        except ServiceError as error:
            raise self._translate_error(error) from error
        self._history_tokens = reply.tokens.input + reply.tokens.output
        return reply

    def _estimate_input_tokens(self, results: Sequence[ToolResult], text: str) -> int:
        return self._history_tokens + _estimate_tokens(text, *(result.text for result in results))

    def _attempt_request(self) -> ModelReply:
        try:
            outcome = self._send_and_record()
        except UnreachableError as error:
            transient_error = self._api.build_unreachable_error(error)
            if error.sent:
                self._lost_response_count += 1
            if self._lost_response_count == MAX_ATTEMPTS:  # each may have been billed, so fewer retries are allowed
                raise transient_error.failure from error
            raise transient_error from error
        if isinstance(outcome, ErrorResponse):
            raise self._api.classify_error(outcome)
        return outcome

    def _send_and_record(self) -> ModelReply | ErrorResponse:
        max_tokens = self._budget.reserve_request(self._model, self._history_tokens, self._min_output, self._max_output)
        timeout_seconds = self._api.deadline.get_remaining_seconds(READ_TIMEOUT_SECONDS)
        start_time = time.monotonic()
        try:
            outcome = self._api.call_before_deadline(
                lambda: self._conversation.send(max_tokens, timeout_seconds), TOTAL_TIMEOUT_SECONDS
            )
        except BaseException as error:
            if _is_unsent(error):
                self._record_usage(TokenCounts())
            else:  # a response that never arrived may still be billed
                self._record_usage(self._estimate_aborted_tokens(start_time, max_tokens))
            raise
        if isinstance(outcome, ErrorResponse):
            self._record_usage(
                self._estimate_aborted_tokens(start_time, max_tokens) if outcome.has_output else TokenCounts()
            )
            return outcome
        if not outcome.tokens.input:  # some servers report no usage
            output_tokens = _estimate_tokens(
                outcome.text, *(dump_compact_json(call.arguments) for call in outcome.calls)
            )
            outcome = replace(outcome, tokens=TokenCounts(self._history_tokens, output=output_tokens))
        for tokens in (outcome.tokens, *outcome.extra_usage):
            self._record_usage(tokens)
        return outcome

    def _estimate_aborted_tokens(self, start_time: float, max_tokens: int) -> TokenCounts:
        """Estimate the usage of a request that has run since `start_time` and ended without a token count."""
        output_tokens = int((time.monotonic() - start_time) * TOKENS_PER_SECOND)
        return TokenCounts(self._history_tokens, output=min(max_tokens, output_tokens))

    def _record_usage(self, tokens: TokenCounts) -> None:
        self._usage.add(self._budget.record_usage(self._model, tokens))

    def _translate_error(self, error: ServiceError) -> AgentError:
        """Add a hint to `error`. Only a plain `AgentError` is caused by the task; any other type by the service."""
        name, detail = self._api.name, error.detail
        if error.status in (400, 404) and _WORKSPACE_ERROR.search(detail):
            return CredentialError(
                f"{name} rejected the workspace ({detail}): set {WORKSPACE_ID.label} to one that the key can use."
            )
        if error.status == PAYMENT_REQUIRED:
            return CredentialError(
                f"The account at {name} has no credit or reached a usage limit ({detail}): check its billing settings."
            )
        if error.status == 404 or (error.status == 400 and _UNKNOWN_MODEL_ERROR.search(detail)):
            return CredentialError(f"{name} has no model {self._model!r} ({detail}): check `model` and the base URL.")
        if error.status == 400 and _ACCOUNT_ERROR.search(detail):
            return CredentialError(f"{name} rejected the account ({detail}): {self._api.hint}, and its limits.")
        if error.status in (400, 413, 422):
            return AgentError(str(error))
        if error.status == 429:
            return CredentialError(f"{name}'s rate limit was still exceeded ({detail}): raise the account's limits.")
        if error.status in (401, 403) or isinstance(error, UnexpectedApiResponseError):
            return CredentialError(str(error))
        return CredentialError(f"{str(error).rstrip('.')}. Check its base URL and its status.")


def _is_unsent(error: BaseException) -> bool:
    """Return whether the request was certainly not sent: the connection or cloud authentication failed."""
    return isinstance(error, CredentialError) or (isinstance(error, UnreachableError) and not error.sent)


def _estimate_tokens(*texts: str) -> int:
    return sum(len(text.encode(errors="replace")) // BYTES_PER_TOKEN + 20 for text in texts)
