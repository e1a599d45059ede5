"""The HTTP client for services: retries, rate limits, redirects, pagination and error messages."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, Literal
from urllib.parse import urljoin, urlsplit
lazy from http.cookiejar import CookieJar, DefaultCookiePolicy

lazy import httpx

from triage import __version__
from triage.domain.clock import Deadline
from triage.errors import ServiceError
from triage.retry import TransientError, retry
from triage.threads import CallTimeoutError, call_with_timeout

IDLE_TIMEOUT_SECONDS = 30.0  # without receiving any data
RESPONSE_TIMEOUT_SECONDS = 120.0  # for a complete response, even if data keeps arriving
MAX_REDIRECTS = 5
MAX_PAGES = 1000
# a service, proxy or restricted credential rejects the entire endpoint
UNAVAILABLE_STATUSES = (403, 404, 405, 410, 501)
# raised when reading JSON with an unexpected schema
SCHEMA_ERRORS = (LookupError, TypeError, ValueError, AttributeError)

ResetFormat = Literal["seconds", "epoch seconds", "epoch milliseconds"]


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]  # lowercase names
    text: str

    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except ValueError as error:
            message = f"The service returned invalid JSON (HTTP {self.status}). Check its URL."
            raise ServiceError(message, self.status) from error


class UnreachableError(Exception):
    """Raised by a transport that received no response. `sent` is False if the request was certainly not sent."""

    def __init__(self, reason: str, *, sent: bool) -> None:
        super().__init__(reason)
        self.sent = sent


def parse_retry_after(response: HttpResponse) -> float | None:
    """Return the Retry-After header in seconds, or None if it is missing or invalid."""
    value = response.headers.get("retry-after", "")
    try:
        return max(0.0, float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None


def get_rate_limit_delay(response: HttpResponse) -> float | None:
    """Return the delay in seconds if `response` is a 429 (0 if it specifies none), otherwise None."""
    return (parse_retry_after(response) or 0.0) if response.status == 429 else None


def parse_reset_delay(response: HttpResponse, header: str, reset_format: ResetFormat) -> float | None:
    """Return the seconds until a rate limit resets, from the service-specific `header`, or None if it is absent."""
    value = response.headers.get(header, "")
    if not value.isdecimal():
        return None
    if reset_format == "seconds":
        return float(value)
    reset_at = int(value) / 1000 if reset_format == "epoch milliseconds" else int(value)
    return max(0.0, reset_at - time.time())


def make_rate_limit_parser(header: str, reset_format: ResetFormat) -> Callable[[HttpResponse], float | None]:
    """Return an `Api.rate_limit` function for a service whose 429 response may have the reset time in `header`."""

    def get_delay(response: HttpResponse) -> float | None:
        if response.status != 429:
            return None
        return parse_retry_after(response) or parse_reset_delay(response, header, reset_format) or 0.0

    return get_delay


@contextmanager
def translate_schema_errors(service: str) -> Iterator[None]:
    """Raise `ServiceError` if the block fails on an unexpected response, such as a login page. Also a decorator."""
    try:
        yield
    except SCHEMA_ERRORS as error:
        detail = f"no {error}" if isinstance(error, KeyError) else type(error).__name__
        raise ServiceError(f"{service} returned an unexpected response ({detail}). Check its URL.") from error


@dataclass(frozen=True)
class Api:
    """The client of one service. `hint` ends the message for a rejected credential, such as "check DD_API_KEY"."""

    name: str
    base_url: str = field(repr=False)
    deadline: Deadline
    redact: Callable[[str], str]
    hint: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    auth: tuple[str, str] | None = field(default=None, repr=False)
    rate_limit: Callable[[HttpResponse], float | None] = get_rate_limit_delay
    allow_cross_host_redirects: bool = False  # a GET may be redirected to another host, which receives no credential

    def get(self, path: str = "", **params: Any) -> Any:
        return self.request("GET", path, params={k: v for k, v in params.items() if v is not None}).json()

    def request(
        self,
        method: str,
        path: str = "",
        *,
        repeatable: bool | None = None,
        allow: tuple[int, ...] = (),
        **request_options: Any,
    ) -> HttpResponse:
        """Send a request with retries. `path` may be an absolute URL.

        `request_options` are httpx's `params`, `json`, `data`, `content` and `headers`. A POST is treated as a write
        unless `repeatable` is True. Statuses in `allow` are returned, not raised.
        """
        url = path if urlsplit(path).scheme else self.base_url + path
        repeatable = method != "POST" if repeatable is None else repeatable
        try:
            return self.send_with_retry(
                lambda: self._send(method, url, request_options), repeatable=repeatable, allow=allow
            )
        except ServiceError as error:
            # Report only a relative path, because a webhook URL is a secret.
            if error.status in (404, 405, 501) and path.strip("/") and url != path:
                context_hint = (
                    f"(request: {method} {self.redact(path)}). Check its URL and the credential's permissions."
                )
                raise ServiceError(f"{error} {context_hint}", error.status, error.detail) from error
            raise

    def send_with_retry(
        self, transport: Callable[[], HttpResponse], *, repeatable: bool, allow: tuple[int, ...] = ()
    ) -> HttpResponse:
        """Call `transport`, which returns a complete HTTP response, with retries."""
        return self.retry(lambda: self.check_response(transport(), allow), repeatable=repeatable)

    def retry[T](self, attempt: Callable[[], T], *, repeatable: bool = True) -> T:
        """Call `attempt`, such as an SDK call to this service, with retries and a timeout per attempt.

        `attempt` raises `UnreachableError` if there was no response, and `self.classify_error(response)` for an error
        response.
        """

        def attempt_with_timeout() -> T:
            try:
                return self.call_before_deadline(attempt, RESPONSE_TIMEOUT_SECONDS)
            except UnreachableError as error:
                raise self.build_unreachable_error(error) from error

        return retry(attempt_with_timeout, self.name, self.deadline, repeatable=repeatable)

    def call_before_deadline[T](self, function: Callable[[], T], timeout_seconds: float) -> T:
        """Call `function`, waiting at most `timeout_seconds` and never past the run's deadline."""
        try:
            return call_with_timeout(self.deadline.get_remaining_seconds(timeout_seconds), function)
        except CallTimeoutError:
            self.deadline.get_remaining_seconds()
            raise UnreachableError(f"no complete response within {timeout_seconds:.0f} s", sent=True) from None

    def check_response(self, response: HttpResponse, allow: tuple[int, ...] = ()) -> HttpResponse:
        """Return `response` if it is a success or its status is in `allow`. Otherwise raise the matching error."""
        if self.rate_limit(response) is None and (response.status < 300 or response.status in allow):
            return response
        raise self.classify_error(response)

    def classify_error(self, response: HttpResponse) -> ServiceError | TransientError:
        """Return the exception for an error `response`: a `TransientError` if a retry may succeed."""
        delay = self.rate_limit(response)
        if delay is not None:
            return TransientError(
                self.build_service_error(response, is_rate_limited=True),
                maybe_applied=False,
                retry_after=delay or parse_retry_after(response),
            )
        if response.status == 408 or (response.status >= 500 and response.status not in UNAVAILABLE_STATUSES):
            return TransientError(
                self.build_service_error(response), maybe_applied=True, retry_after=parse_retry_after(response)
            )
        return self.build_service_error(response)

    def build_unreachable_error(self, error: UnreachableError) -> TransientError:
        service_error = ServiceError(f"{self.name} could not be reached ({self.redact(str(error))}).")
        return TransientError(service_error, maybe_applied=error.sent)

    def build_service_error(self, response: HttpResponse, *, is_rate_limited: bool = False) -> ServiceError:
        detail = " ".join(self.redact(response.text[:5000]).split())[:300]
        if is_rate_limited:
            message = f"{self.name} still reports an exceeded rate limit after retries."
        elif response.status == 401:
            message = f"{self.name} rejected the credential (401): {self.hint}."
        elif response.status == 403:
            message = f"{self.name} denied access (403: {detail}): {self.hint}."
        else:
            message = f"{self.name} returned HTTP {response.status}: {detail or 'empty response body'}"
        return ServiceError(message, response.status, detail)

    def _send(self, method: str, url: str, request_options: Mapping[str, Any]) -> HttpResponse:

        if not all(value.isascii() and value.isprintable() for value in self.headers.values()):
            raise ServiceError(f"A key for {self.name} contains a newline or an invalid character: {self.hint}.")
        options = {
            **request_options,
            "headers": {**self.headers, **request_options.get("headers", {})},
            "auth": self.auth,
        }
        for _ in range(MAX_REDIRECTS + 1):
            # The service controls redirects and "next" links, and every request carries the credential.
            if get_origin(url) != get_origin(self.base_url):
                if not (self.allow_cross_host_redirects and method == "GET"):
                    host = urlsplit(url).hostname
                    raise ServiceError(f"{self.name} redirected or linked to another host, {host}. Check its URL.")
                options = {}
            try:
                response = get_http_client().request(
                    method, url, timeout=self.deadline.get_remaining_seconds(IDLE_TIMEOUT_SECONDS), **options
                )
            except httpx.RequestError as error:
                is_unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.LocalProtocolError)
                reason = f"{type(error).__name__}: {error}" if isinstance(error, httpx.ConnectError) else None
                raise UnreachableError(reason or type(error).__name__, sent=not is_unsent) from error
            if not response.has_redirect_location or (method != "GET" and response.status_code not in (307, 308)):
                break
            url, options["params"] = urljoin(url, response.headers["location"]), None
        return HttpResponse(response.status_code, dict(response.headers), response.text)


def get_origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


@cache
def get_http_client() -> httpx.Client:
    """Return the process-wide client. It stores no cookies, which would leak a session to another port's service."""

    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return httpx.Client(headers={"user-agent": f"sweny-triage/{__version__}"}, cookies=no_cookies)


def iter_pages[Cursor, T](fetch: Callable[[Cursor | None], tuple[list[T], Cursor | None]]) -> Iterator[T]:
    """Yield every item, fetching pages lazily. `fetch_page` returns a page and the next cursor."""
    cursor: Cursor | None = None
    for _ in range(MAX_PAGES):
        items, cursor = fetch(cursor)
        yield from items
        if cursor is None:
            return
    raise ServiceError(f"Pagination did not end after {MAX_PAGES} pages.")


def iter_linked_pages(api: Api, path: str, /, **params: Any) -> Iterator[dict[str, Any]]:
    """Yield every item of an endpoint that is paginated by the Link header, as in GitHub and GitLab."""
    query = {"per_page": 100} | {name: value for name, value in params.items() if value is not None}

    def fetch_page(url: str | None) -> tuple[list[dict[str, Any]], str | None]:
        response = api.request("GET", url) if url else api.request("GET", path, params=query)
        items = response.json()
        if not isinstance(items, list):
            raise ServiceError(f"{api.name} did not return a list. Check its URL.", response.status)
        next_link = re.search(r'<([^>]+)>;\s*rel="next"', response.headers.get("link", ""))
        return items, next_link[1] if next_link else None

    return iter_pages(fetch_page)
