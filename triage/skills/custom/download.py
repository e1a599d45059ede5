"""Downloads an untrusted URL without giving it access to a private network or to a token."""

import ipaddress
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urljoin, urlsplit

lazy import httpx

from triage.domain import general_options
from triage.domain.clock import Deadline
from triage.errors import ServiceError
from triage.http import MAX_REDIRECTS, HttpResponse, UnreachableError
from triage.redact import Redactor
from triage.skills.base import SkillContext
from triage.threads import CallTimeoutError, call_with_timeout

TIMEOUT_SECONDS = 10.0
MAX_BYTES = 1_000_000
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")

Resolver = Callable[[str], Sequence[str]]


def resolve_host(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):  # it may embed an IPv4 address
        ip = ip.ipv4_mapped or ip.sixtofour or (ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip)
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or getattr(ip, "is_site_local", False))


def strip_url_credentials(url: str) -> str:
    """Return `url` without its user info and query, which may contain credentials."""
    scheme, _, rest = url.partition("?")[0].partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


@dataclass(frozen=True)
class Downloader:
    context: SkillContext
    resolve: Resolver

    def get(self, url: str) -> HttpResponse:
        name = self.context.redact(strip_url_credentials(url))
        variables = (self.context.settings.get(general_options.FETCH) or {}).values()
        redact_tokens = Redactor(filter(None, (self.context.env.get(variable, "").strip() for variable in variables)))
        api = self.context.create_api(name, url, "check the host's token in `fetch.auth`")
        api = replace(api, redact=lambda text: self.context.redact(redact_tokens(text)))
        response = api.send_with_retry(partial(self._download_with_timeout, url, name), repeatable=True)
        return replace(response, text=redact_tokens(response.text))

    def _download_with_timeout(self, url: str, name: str) -> HttpResponse:
        """Download `url` in a thread, since a socket timeout bounds neither DNS resolution nor slowly sent headers."""
        timeout = self.context.deadline.get_remaining_seconds(TIMEOUT_SECONDS)
        try:
            return call_with_timeout(timeout, partial(self._follow_redirects, url, name, Deadline(timeout + 1)))
        except CallTimeoutError:
            raise ServiceError(f"{name} timed out after {timeout:.0f} s.") from None

    def _follow_redirects(self, url: str, name: str, deadline: Deadline) -> HttpResponse:

        for _ in range(MAX_REDIRECTS + 1):
            try:
                response = self._request_once(url, name, deadline)
                if response.status not in REDIRECT_STATUSES or "location" not in response.headers:
                    return response
                url = urljoin(url, response.headers["location"])
            except (ValueError, httpx.InvalidURL) as error:
                raise ServiceError(f"{name} or its redirect target is not a valid http or https URL.") from error
            except (OSError, httpx.RequestError) as error:
                reason = str(error) if isinstance(error, OSError | httpx.ConnectError) else type(error).__name__
                raise UnreachableError(reason, sent=False) from error
        raise ServiceError(f"{name} redirects more than {MAX_REDIRECTS} times.")

    def _request_once(self, url: str, name: str, deadline: Deadline) -> HttpResponse:

        target = httpx.URL(url)
        host = target.raw_host.decode()
        if target.scheme not in ("http", "https") or not host:
            raise ValueError(target.scheme)
        is_private_allowed = host in map(str.lower, self.context.settings.get(general_options.PRIVATE_HOSTS) or ())
        *other_addresses, last_address = addresses = self.resolve(host)
        if not is_private_allowed and not all(map(is_public, addresses)):
            raise ServiceError(
                f"{name} resolves to a private address: to allow that, add {host} to allow-private-hosts."
            )
        headers = {
            "host": target.netloc.decode(),
            "accept-encoding": "identity",
            **self._build_auth_headers(url, host, is_private_allowed),
        }

        def read_from(address: str) -> HttpResponse:
            # Connect directly to the validated address: a proxy or a second lookup could resolve to another.
            with (
                httpx.Client(
                    transport=httpx.HTTPTransport(), headers=headers, timeout=deadline.get_remaining_seconds()
                ) as client,
                client.stream("GET", target.copy_with(host=address), extensions={"sni_hostname": host}) as response,
            ):
                body = bytearray()
                for chunk in response.iter_raw():
                    deadline.get_remaining_seconds()
                    body += chunk
                    if len(body) > MAX_BYTES:
                        raise ServiceError(f"{name} is over the limit of {MAX_BYTES:,} bytes for a document.")
                text = body.decode(response.encoding or "utf-8", errors="replace")
                return HttpResponse(response.status_code, dict(response.headers), text)

        for address in other_addresses:
            with suppress(httpx.ConnectError):
                return read_from(address)
        return read_from(last_address)

    def _build_auth_headers(self, url: str, host: str, is_private_allowed: bool) -> dict[str, str]:
        variable = (self.context.settings.get(general_options.FETCH) or {}).get(host)
        if variable is None:
            return {}
        if not (token := self.context.env.get(variable, "").strip()):
            raise ServiceError(f"Set {variable}: `fetch.auth` names it as the token for {host}.")
        if urlsplit(url).scheme != "https" and not is_private_allowed:
            raise ServiceError(f"The token for {host} is not sent over plain http: use an https URL.")
        return {"authorization": f"Bearer {token}"}
