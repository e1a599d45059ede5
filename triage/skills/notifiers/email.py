"""The notifier that sends plain-text e-mail through an SMTP server."""

import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from email.utils import formatdate, getaddresses, make_msgid
from typing import Any
from urllib.parse import unquote, urlsplit
lazy import smtplib
lazy import ssl
lazy from email.headerregistry import Address
lazy from email.message import EmailMessage
lazy from smtplib import SMTP

from triage.domain.messages import Message
from triage.domain.options import Option, make_secret_option, make_url_option, parse_lines, parse_text
from triage.domain.text import pluralize, to_single_line
from triage.errors import ConfigError, ServiceError
from triage.http import IDLE_TIMEOUT_SECONDS, UnreachableError, translate_schema_errors
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.notifiers.formatting import build_bounded_payload, format_plain_text

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_MAILBOX = r"[\w'+=%/-]+(\.[\w'+=%/-]+)*@[\w-]+(\.[\w-]+)*"


def _parse_smtp_url(value: Any) -> str:
    expected = (
        "expected smtp://user:password@host:587 or smtps://..., with any / ? or # in the password percent-encoded"
    )
    try:
        parts = urlsplit(parse_text(value))
        is_valid = parts.scheme in ("smtp", "smtps") and parts.hostname and parts.port != 0 and parts.path in ("", "/")
    except ValueError:  # its own message would quote part of the password
        raise ValueError(expected) from None
    if not is_valid or parts.query or parts.fragment:
        raise ValueError(expected)
    return parse_text(value)


def _parse_mailboxes(value: Any) -> tuple[tuple[str, str], ...]:
    mailboxes = tuple(getaddresses([line.replace(";", ",").strip(", ") for line in parse_lines(value)]))
    if not mailboxes or not all(re.fullmatch(_MAILBOX, mailbox, re.ASCII) for _, mailbox in mailboxes):
        raise ValueError("expected e-mail addresses, such as oncall@example.com, separated by commas")
    return mailboxes


URL = Option(
    "smtp-url", "smtp://user:password@host:587, or smtps://.", _parse_smtp_url, env=("SMTP_URL",), trust="secret"
)
FROM = Option("email-from", "The sender's address.", _parse_mailboxes, env=("EMAIL_FROM",), trust="guarded")
TO = Option("email-to", "The recipients, as a comma list.", _parse_mailboxes, env=("EMAIL_TO",), trust="guarded")
TOKEN_URL = make_url_option(
    "smtp-token-url",
    "For Microsoft 365, which takes no password: https://login.microsoftonline.com/TENANT/oauth2/v2.0/token.",
    "SMTP_TOKEN_URL",
)
CLIENT_ID = Option(
    "smtp-client-id",
    "The Entra application's id, for smtp-token-url.",
    parse_text,
    env=("SMTP_CLIENT_ID",),
    trust="guarded",
)
CLIENT_SECRET = make_secret_option("smtp-client-secret", "The Entra application's client secret.", "SMTP_CLIENT_SECRET")
_OAUTH_OPTIONS = (TOKEN_URL, CLIENT_ID, CLIENT_SECRET)
_MICROSOFT_SCOPE = "https://outlook.office365.com/.default"
_BASIC_AUTH_DISABLED = "5.7.139"  # Microsoft 365's status


@dataclass(frozen=True)
class EmailNotifier:
    context: SkillContext

    @property
    def _sender(self) -> str:
        return self.context.settings[FROM][0][1]

    @property
    def _domain(self) -> str:
        return self._sender.rpartition("@")[2]

    def send(self, message: Message) -> None:

        parts = build_bounded_payload(
            message,
            lambda bounded: {"subject": bounded.headline, "body": format_plain_text(bounded)},
            max_items=100,
            max_size=100_000,
        )
        mail = EmailMessage()
        for header, option in (("From", FROM), ("To", TO)):
            mail[header] = [Address(name, addr_spec=mailbox) for name, mailbox in self.context.settings[option]]
        mail["Subject"], mail["Date"], mail["Auto-Submitted"] = parts["subject"], formatdate(), "auto-generated"
        mail["Message-ID"] = make_msgid(domain=self._domain)
        mail.set_content(parts["body"], cte="quoted-printable")
        self._run_session(lambda smtp: smtp.send_message(mail))

    def check_envelope(self) -> str:

        def send_envelope(smtp: SMTP) -> dict[str, Any]:
            smtp.ehlo_or_helo_if_needed()
            code, reason = smtp.mail(self._sender)
            if code != 250:
                raise smtplib.SMTPSenderRefused(code, reason, self._sender)
            responses = {mailbox: smtp.rcpt(mailbox) for _, mailbox in self.context.settings[TO]}
            return {mailbox: response for mailbox, response in responses.items() if response[0] >= 300}

        self._run_session(send_envelope)
        return "the server accepts the login, the sender and the recipients"

    def _run_session(self, action: Callable[[SMTP], dict[str, Any]]) -> None:
        """Run `action` in an authenticated session, with retries. `action` returns the rejected recipients."""

        api = self.context.create_api("The mail server", "", f"check {URL.label}, {FROM.name} and {TO.name}")

        token = self._fetch_access_token()

        def try_session() -> None:
            try:
                with closing(self._connect()) as smtp:
                    self._authenticate(smtp, token)
                    rejected = action(smtp)
                    with suppress(OSError):  # the mail is already accepted
                        smtp.quit()
            except smtplib.SMTPRecipientsRefused as error:
                rejected = error.recipients
                if all(code < 500 for code, _ in rejected.values()):
                    raise UnreachableError("it temporarily rejected every recipient", sent=False) from error
            except smtplib.SMTPResponseException as error:
                server_message = (
                    error.smtp_error if isinstance(error.smtp_error, str) else error.smtp_error.decode(errors="replace")
                )
                reason = to_single_line(api.redact(f"{error.smtp_code} {server_message}"), 200)
                if error.smtp_code < 500:  # a transient failure
                    raise UnreachableError(reason, sent=False) from error
                hint = api.hint
                if _BASIC_AUTH_DISABLED in reason and not token:
                    hint = f"sign in with OAuth, by setting {', '.join(option.name for option in _OAUTH_OPTIONS)}"
                raise ServiceError(f"The mail server rejected the request ({reason}): {hint}.") from error
            except UnicodeError as error:  # its own message would quote part of the password
                raise ServiceError(f"The login in {URL.label} must be ASCII.") from error
            except OSError as error:
                raise UnreachableError(f"{type(error).__name__}: {error}", sent=True) from error
            if rejected:
                raise ServiceError(
                    f"The mail server rejected {pluralize(len(rejected), 'recipient')}: check {TO.label}."
                )

        api.retry(try_session)

    def _connect(self) -> SMTP:

        url, timeout = (
            urlsplit(self.context.settings[URL]),
            self.context.deadline.get_remaining_seconds(IDLE_TIMEOUT_SECONDS),
        )
        if url.scheme == "smtps" or url.port == 465:
            context = ssl.create_default_context()
            return smtplib.SMTP_SSL(url.hostname or "", url.port or 465, self._domain, timeout=timeout, context=context)
        return smtplib.SMTP(url.hostname or "", url.port or 587, self._domain, timeout=timeout)

    def _fetch_access_token(self) -> str | None:
        """Fetch an OAuth token, or return None if OAuth is not configured."""
        settings = self.context.settings
        if not settings.is_set(TOKEN_URL):
            return None
        hint = f"check {CLIENT_ID.label} and {CLIENT_SECRET.label}"
        api = self.context.create_api("The mail server's sign-in service", settings[TOKEN_URL], hint)
        form = {
            "grant_type": "client_credentials",
            "client_id": settings[CLIENT_ID],
            "client_secret": settings[CLIENT_SECRET],
            "scope": _MICROSOFT_SCOPE,
        }
        with translate_schema_errors(api.name):
            return str(api.request("POST", data=form, repeatable=True).json()["access_token"])

    def _authenticate(self, smtp: SMTP, token: str | None) -> None:

        url = urlsplit(self.context.settings[URL])
        smtp.ehlo_or_helo_if_needed()
        if smtp.has_extn("starttls"):
            smtp.starttls(context=ssl.create_default_context())
        if not (url.username or token):
            return
        if not isinstance(smtp.sock, ssl.SSLSocket) and url.hostname not in LOOPBACK_HOSTS:
            raise ServiceError("The mail server offers no TLS, so the password was not sent: use its TLS port.")
        user = unquote(url.username or self._sender)
        if token:
            smtp.ehlo_or_helo_if_needed()
            auth_string = f"user={user}\x01auth=Bearer {token}\x01\x01"
            # A challenge contains the server's error. After an empty response, the server returns 535.
            smtp.auth("XOAUTH2", lambda challenge=None: "" if challenge else auth_string)
        else:
            smtp.login(user, unquote(url.password or ""))


def connect(context: SkillContext) -> Connection:
    if any(map(context.settings.is_set, _OAUTH_OPTIONS)) and not all(map(context.settings.is_set, _OAUTH_OPTIONS)):
        raise ConfigError(f"To sign in with OAuth, set all of {', '.join(option.name for option in _OAUTH_OPTIONS)}.")
    notifier = EmailNotifier(context)
    return Connection(notifier=notifier, probes=(Probe("sign in to the server", notifier.check_envelope),))


SKILL = Skill(
    "email",
    "E-mail",
    (URL, FROM, TO, *_OAUTH_OPTIONS),
    {"notifier": ((URL, FROM, TO),)},
    connect,
    aliases=("notification",),
)
