"""The HTTP client for webhooks, whose URL is a secret."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from triage.domain.options import Option, parse_text, parse_url
from triage.errors import ConfigError, ServiceError
from triage.http import Api, HttpResponse
from triage.skills.base import Probe, SkillContext

_SERVICE_URL_PATTERNS = {
    "slack": r"hooks\.slack(-gov)?\.com/services/",
    "discord": r"(\w+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/",
    "teams": r"[\w.-]+\.(webhook\.office\.com|logic\.azure\.(com|us)|api\.powerplatform\.com)/",
}


def _parse_webhook_url(value: Any) -> str:
    parse_url(value)
    return parse_text(value)  # a receiver may need the trailing slash


def create_webhook_option(name: str, help: str, variable: str) -> Option[str]:
    return Option(name, help, _parse_webhook_url, env=(variable,), trust="secret")


GENERIC_URL = create_webhook_option(
    "notification-webhook-url",
    "The webhook of the notification-provider. With none named, a Slack, Discord or Teams URL is recognised.",
    "NOTIFICATION_WEBHOOK_URL",
)


def detect_chat_service(url: str) -> str | None:
    parts = urlsplit(url)
    return next(
        (name for name, pattern in _SERVICE_URL_PATTERNS.items() if re.match(pattern, f"{parts.hostname}{parts.path}")),
        None,
    )


def create_webhook_api(context: SkillContext, name: str, service_option: Option[str]) -> Api:
    """Create a client for the URL in `service_option`, or else for the generic webhook URL."""
    option = (
        GENERIC_URL
        if context.settings.is_set(GENERIC_URL) and not context.settings.is_set(service_option)
        else service_option
    )
    url = context.settings[option]
    if option is not service_option and (detected_service := detect_chat_service(url)) not in (None, name.lower()):
        raise ConfigError(
            f"{GENERIC_URL.name} is a {detected_service} URL, which {name} cannot use: set {service_option.label}."
        )
    # An error page may quote only the path, which the run's redactor would not recognize.
    url_tokens = set(re.findall(r"[\w.~%+-]{6,}", url.replace(urlsplit(url).hostname or "", "", 1)))

    def redact(response_text: str) -> str:
        for token in sorted(url_tokens, key=len, reverse=True):
            response_text = response_text.replace(token, "[redacted]")
        return context.redact(response_text)

    return replace(context.create_api(name, url, f"check {option.label}"), redact=redact)


def call_webhook(
    api: Api, method: str = "POST", *, allow: tuple[int, ...] = (), **request_options: Any
) -> HttpResponse:
    """Send a request, and retry if the response is lost: a duplicate message is better than a missing one."""
    response = api.request(method, repeatable=True, allow=(404, 410, *allow), **request_options)
    if response.status in (404, 410):
        reason = f"{response.status}: {api.build_service_error(response).detail}"
        raise ServiceError(
            f"{api.name} reports this URL as invalid or deleted ({reason}): {api.hint}.", response.status
        )
    return response


def build_host_probe(api: Api) -> Probe:
    """Build a probe that requests only the host, since any request to the webhook might trigger it."""

    def check_host() -> str:
        parts = urlsplit(api.base_url)
        api.request("HEAD", f"{parts.scheme}://{parts.netloc}/", allow=tuple(range(300, 502)))
        return f"{parts.hostname} is reachable; only a real message can verify the rest of the URL"

    return Probe("reach the host", check_host)
