"""E-mail, against a real SMTP server."""

import base64
import ssl
import subprocess
from urllib.parse import parse_qsl, quote

import pytest
from aiosmtpd.smtp import AuthResult

from tests.fakes.server import FakeService, Response, route
from tests.notifiers.support import MESSAGE, MailServer, connect_notifier
from tests.support import require_program
from tests.trackers.support import get_probe_failures
from triage.domain.messages import Message, MessageItem
from triage.errors import ConfigError, ServiceError
from triage.skills.notifiers import email


@pytest.fixture
def server():
    with MailServer() as mail_server:
        yield mail_server


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", path.with_suffix(".key")]
    name = ["-subj", "/CN=mail.test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [require_program("openssl"), "req", "-x509", *key, *name, "-out", path], check=True, capture_output=True
    )
    return path


@pytest.fixture
def tls(certificate):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context


def send_mail(server, message=MESSAGE, **env):
    connect_notifier("email", server.env | env).notifier.send(message)


def build_login_url(server, scheme="smtp", password=MailServer.password):
    return f"{scheme}://ops%40example.com:{quote(password, safe='')}@{server.address}"


def test_sets_headers_and_all_recipients(server):
    send_mail(server, EMAIL_TO='"Müller, Jo" <jo@example.com>; oncall@example.com,\nlead+bugs@example.com,')
    (mail,) = server.mails
    assert mail.recipients == ["jo@example.com", "oncall@example.com", "lead+bugs@example.com"]
    assert mail["To"].addresses[0].display_name == "Müller, Jo"
    assert (mail["From"], mail["Subject"]) == ("Triage <triage@example.com>", MESSAGE.headline)
    assert (mail.get_content_type(), mail["Auto-Submitted"]) == ("text/plain", "auto-generated")
    assert mail["Date"] and mail["Message-ID"].endswith("@example.com>")


def test_text_cannot_inject_header_or_terminate_mail(server):
    send_mail(
        server,
        Message("Größe\r\nBcc: x@example.org\u2028Cc: y", (MessageItem(".", "a\r\n.\r\nQUIT\r\n" + "b" * 2000),)),
    )
    (mail,) = server.mails
    assert (mail.recipients, mail["Bcc"], mail["Cc"]) == (["oncall@example.com"], None, None)
    assert mail["Subject"].startswith("Größe Bcc:") and "b" * 2000 in mail.get_content()


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_login_uses_tls(tls, certificate, monkeypatch, scheme):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    options = {"tls_context": tls} if scheme == "smtp" else {"implicit_tls": tls}
    with MailServer(auth_require_tls=False, **options) as server:
        assert (
            get_probe_failures(connect_notifier("email", server.env | {"SMTP_URL": build_login_url(server, scheme)}))
            == {}
        )
        send_mail(server, SMTP_URL=build_login_url(server, scheme))
    assert (server.logins, len(server.mails)) == ([("ops@example.com", True)] * 2, 1)


def test_untrusted_certificate_prevents_login(tls):
    with MailServer(tls_context=tls) as server, pytest.raises(ServiceError, match="certificate verify failed"):
        send_mail(server, SMTP_URL=build_login_url(server))
    assert server.logins == server.mails == []


def test_remote_login_requires_tls(monkeypatch):
    monkeypatch.setattr(email, "LOOPBACK_HOSTS", ())
    with MailServer(auth_require_tls=False) as server, pytest.raises(ServiceError, match="offers no TLS"):
        send_mail(server, SMTP_URL=build_login_url(server))
    assert server.logins == []


@pytest.mark.parametrize(("password", "expected_message"), [("wrong-dummy", "535.*SMTP_URL"), ("wrong-dümmy", "ASCII")])
def test_login_error_omits_password(password, expected_message):
    with MailServer(auth_require_tls=False) as server, pytest.raises(ServiceError, match=expected_message) as caught:
        send_mail(server, SMTP_URL=build_login_url(server, password=password))
    assert "wrong-d" not in str(caught.value)


@pytest.mark.parametrize("stage", ["DATA", "oncall@example.com"])
def test_retries_transient_smtp_error(server, stage):
    server.queued_responses[stage] = ["451 Try again later"] * 2
    send_mail(server)
    assert len(server.mails) == 1


def test_does_not_retry_permanent_smtp_error(server):
    server.queued_responses["DATA"] = ["554 Looks like spam"]
    with pytest.raises(ServiceError, match=r"\(554 Looks like spam\)"):
        send_mail(server)
    assert server.mails == []


def test_reports_rejected_recipient_and_delivers_to_others(server):
    server.queued_responses["gone@example.com"] = ["550 No such user"] * 2
    connection = connect_notifier("email", server.env | {"EMAIL_TO": "gone@example.com, oncall@example.com"})
    (failure,) = get_probe_failures(connection).values()
    assert "rejected 1 recipient" in failure
    with pytest.raises(ServiceError, match="rejected 1 recipient"):
        connection.notifier.send(MESSAGE)
    assert [mail.recipients for mail in server.mails] == [["oncall@example.com"]]


def test_unreachable_server_raises():
    with MailServer() as server:
        pass
    with pytest.raises(ServiceError, match="could not be reached"):
        send_mail(server)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *((email.URL, url) for url in ("mail.example.com", "https://example.com", "smtp://ops:pa/ss@example.com")),
        *((email.TO, to) for to in ("oncall", "a@example.com b@example.com", "a..b@example.com", "@example.com")),
    ],
)
def test_rejects_invalid_option_values(option, value):
    with pytest.raises(ValueError, match=r"^expected"):
        option.parse(value)


class FakeMicrosoft365(MailServer):
    """Accepts an OAuth token for the sender's mailbox, and rejects passwords."""

    def _authenticate(self, *_):
        return AuthResult(success=False, handled=False, message="535 5.7.139 Basic authentication is disabled.")

    async def auth_XOAUTH2(self, server, arguments):
        auth_string = base64.b64decode(arguments[1])
        return AuthResult(
            success=auth_string == b"user=triage@example.com\x01auth=Bearer granted\x01\x01", handled=False
        )


class FakeEntra(FakeService):
    @route("POST", "/tenant/oauth2/v2.0/token")
    def create_token(self, request):
        form = dict(parse_qsl(request.body.decode()))
        expected_form = {"grant_type": "client_credentials", "scope": "https://outlook.office365.com/.default"}
        if form != expected_form | {"client_id": "app", "client_secret": "dummy-secret"}:
            return Response({"error": "invalid_client"}, 401)
        return {"token_type": "Bearer", "expires_in": 3599, "access_token": "granted"}


def test_microsoft_365_accepts_oauth_and_password_error_has_hint(tls, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with FakeMicrosoft365(tls_context=tls, auth_required=True) as server, FakeEntra() as entra:
        with pytest.raises(ServiceError, match="sign in with OAuth, by setting smtp-token-url"):
            send_mail(server, SMTP_URL=build_login_url(server))
        oauth = {"SMTP_TOKEN_URL": f"{entra.url}/tenant/oauth2/v2.0/token", "SMTP_CLIENT_ID": "app"}
        with pytest.raises(ConfigError, match="set all of"):
            send_mail(server, **oauth)
        with pytest.raises(ServiceError, match="check smtp-client-id"):
            send_mail(server, **oauth, SMTP_CLIENT_SECRET="wrong")
        send_mail(server, **oauth, SMTP_CLIENT_SECRET="dummy-secret")
        assert len(server.mails) == 1
