"""Translate each provider's error into the HTTP status that the retry policy should act on.

The status that was sent can mislead: a failure after the headers arrives as 200, and an exhausted account as 429.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from triage.domain.tools import Json
from triage.http import HttpResponse, UnreachableError

PAYMENT_REQUIRED = 402

_ERROR_CODES_BY_STATUS = {
    # Each tuple lists the codes of Anthropic, then OpenAI, then Bedrock.
    400: ("invalid_request_error", "invalid_prompt", "validationException"),
    401: ("authentication_error",),
    403: ("permission_error",),
    404: ("not_found_error",),
    408: ("timeout_error", "modelTimeoutException"),
    429: ("rate_limit_error", "rate_limit_exceeded", "throttlingException"),
    # Bedrock documents modelStreamErrorException as 424, with the instruction to retry.
    500: ("api_error", "server_error", "internalServerException", "modelStreamErrorException"),
    503: ("serviceUnavailableException",),
    529: ("overloaded_error", "server_overloaded"),
}
_STATUS_BY_ERROR_CODE = {code: status for status, codes in _ERROR_CODES_BY_STATUS.items() for code in codes}
# Matches: billing_error, enforced_spend_limit_reached, project_spend_limit_exceeded, credit_balance_exhausted
_BILLING_CODE = re.compile(r"billing|spend_limit|usage_limit|credit_balance|insufficient_quota|budget_exceeded")
# Gemini and some compatible servers have no code for these errors, and Claude Code passes on only the message.
_BILLING_MESSAGE = re.compile(r"API usage limits|spending cap|credits are depleted|insufficient balance")


@dataclass(frozen=True)
class ErrorResponse(HttpResponse):
    has_output: bool  # the model generated output before the error, so the request may be billed


def parse_sdk_error(error: Any, has_output: bool = False) -> ErrorResponse:
    """Parse the `APIStatusError` of either SDK."""
    return parse_error(error.status_code, error.body, error.response.headers, has_output)


def parse_error(
    status: int, body: Any, headers: Mapping[str, str] | None = None, has_output: bool = False
) -> ErrorResponse:
    """Parse an error `body` that was sent with `status`.

    Raise `UnreachableError` if `status` is 200 and `body` has no known code, since the outcome is then unknown.
    """
    headers = dict(headers or {})
    codes: list[str] = []
    if isinstance(body, list) and body:  # Gemini wraps the error in a list
        body = body[0]
    while isinstance(body, dict):
        details = list(_iterate_details(body))
        codes += [str(body.get("type")), str(body.get("code")), *(str(detail.get("error_code")) for detail in details)]
        for detail in details:
            if "retryDelay" in detail:  # Google's equivalent of the header, such as "34s"
                headers.setdefault("retry-after", str(detail["retryDelay"]).removesuffix("s"))
        inner = body.get("error") or body.get("message")
        if not inner:
            break
        body = inner
    message = str(body or "")

    if status == 200:
        status = _find_status(codes) or status
    if any(map(_BILLING_CODE.search, codes)) or (status == 429 and _BILLING_MESSAGE.search(message)):
        status = PAYMENT_REQUIRED
    if status == 200:
        raise UnreachableError(f"its response was aborted: {message}", sent=True)
    return ErrorResponse(status, headers, message, has_output)


def _iterate_details(error: Json) -> Iterator[Json]:
    """Yield the objects in `details`, which is one object at Anthropic and a list at Google."""
    details = error.get("details")
    for detail in details if isinstance(details, list) else [details]:
        if isinstance(detail, dict):
            yield detail


def _find_status(codes: list[str]) -> int | None:
    """Return the status of the most specific known code, which is the last. A gateway's code may be a status."""
    for code in reversed(codes):
        if re.fullmatch("[45][0-9][0-9]", code):
            return int(code)
        if code in _STATUS_BY_ERROR_CODE:
            return _STATUS_BY_ERROR_CODE[code]
    return None
