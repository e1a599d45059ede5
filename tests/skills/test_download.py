"""Download tests. A stub resolver maps every host name to the test's loopback server."""

import ssl
import subprocess

import pytest

from tests.fakes.server import FakeService, Response
from tests.support import make_skill_context, require_program
from triage.domain import general_options
from triage.errors import ServiceError
from triage.skills.custom import download
from triage.skills.custom.documents import DocumentLoader

TOKEN = "docs-" + "7e1d" * 5
AUTH = {"auth": {"docs.test": "DOCS_TOKEN"}}


class FakeSite(FakeService):
    def build_url(self, host, path="/rules", scheme="http"):
        return f"{scheme}://{host}:{self._server.server_port}{path}"

    def serve(self, path, body="", status=200, delay=0, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.fail(Response(body, status, headers), path=f"^{path}$", delay=delay)

    def use_tls(self, certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        return self


@pytest.fixture
def site():
    with FakeSite() as site:
        site.serve("/rules", "Be brief.")
        yield site


@pytest.fixture
def fetch_text(tmp_path, monkeypatch):
    monkeypatch.setattr("triage.retry.INITIAL_BACKOFF_SECONDS", 0)

    def fetch_text(url, allow="docs.test", auth=None, token=TOKEN, resolve=lambda host: ["127.0.0.1"]):
        values = {general_options.PRIVATE_HOSTS: allow, general_options.FETCH: auth or {}}
        return (
            DocumentLoader(make_skill_context(tmp_path, values, env={"DOCS_TOKEN": token}), resolve=resolve)
            .load(url)
            .text
        )

    return fetch_text


@pytest.fixture
def loopback_is_public(monkeypatch):
    monkeypatch.setattr(download, "is_public", "127.0.0.1".__eq__)


@pytest.mark.parametrize(
    ("address", "expected"),
    [("127.0.0.1", False), ("10.1.2.3", False), ("192.168.0.1", False), ("100.64.0.1", False), ("0.0.0.0", False),
     ("169.254.0.1", False), ("224.0.0.1", False), ("::1", False), ("fd12::1", False), ("fe80::1", False),
     ("::ffff:10.1.2.3", False), ("64:ff9b::a01:203", False), ("2002:a01:203::", False), ("::10.1.2.3", False),
     ("11.0.0.1", True), ("::ffff:11.0.0.1", True), ("2a00::1", True)],
)  # fmt: skip
def test_classifies_public_addresses(address, expected):
    assert download.is_public(address) is expected


@pytest.mark.parametrize("host", ["docs.test", "127.0.0.1", "docs.test@127.0.0.1"])
def test_a_private_address_gets_no_request(site, fetch_text, host):
    with pytest.raises(ServiceError, match=r"private address: to allow that, add \S+ to allow-private-hosts"):
        fetch_text(site.build_url(host), allow="other.test")
    assert not site.requests


def test_allowed_host_is_resolved_once_and_keeps_host_header(site, fetch_text):
    dns_results = [["127.0.0.1"]]
    assert fetch_text(site.build_url("DOCS.test"), resolve=lambda host: dns_results.pop()) == "Be brief."
    assert site.requests[0].headers["host"].startswith("docs.test:")


def test_rejects_host_with_any_private_address(site, fetch_text, loopback_is_public):
    assert fetch_text(site.build_url("docs.test"), allow="") == "Be brief."
    with pytest.raises(ServiceError, match="private"):
        fetch_text(site.build_url("docs.test"), allow="", resolve=lambda host: ["127.0.0.1", "::ffff:127.0.0.1"])


def test_each_redirect_is_checked_again(site, fetch_text):
    site.serve("/moved", status=302, location=site.build_url("inner.test"))
    with pytest.raises(ServiceError, match=r"add inner\.test to"):
        fetch_text(site.build_url("docs.test", "/moved"))
    assert len(site.requests) == 1


def test_token_is_sent_only_to_its_host(site, fetch_text):
    site.serve("/moved", status=302, location=site.build_url("other.test", "/echo"), set_cookie="session=1")
    site.serve("/echo", f"You sent {TOKEN}")
    assert fetch_text(site.build_url("docs.test", "/moved"), "docs.test,other.test", AUTH) == "You sent [redacted]"
    first, second = (request.headers for request in site.requests)
    assert first["authorization"] == f"Bearer {TOKEN}" and not {"authorization", "cookie"} & set(second)


def test_rejects_plain_http_and_missing_token(site, fetch_text, loopback_is_public):
    with pytest.raises(ServiceError, match="plain http"):
        fetch_text(site.build_url("docs.test"), "", AUTH)
    with pytest.raises(ServiceError, match="Set DOCS_TOKEN"):
        fetch_text(site.build_url("docs.test"), auth=AUTH, token="")
    assert not site.requests


def test_https_checks_the_certificate_against_the_name(fetch_text, tmp_path, monkeypatch):
    pem = tmp_path / "docs.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=docs.test -days 1"
    names = ["-addext", "subjectAltName=DNS:docs.test", "-keyout", pem, "-out", pem]
    subprocess.run([require_program("openssl"), *request.split(), *names], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    with FakeSite().use_tls(pem) as site:
        site.serve("/rules", "Be brief.")
        assert fetch_text(site.build_url("docs.test", scheme="https")) == "Be brief."
        with pytest.raises(ServiceError, match="certificate"):
            fetch_text(site.build_url("other.test", scheme="https"), allow="other.test")


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        ({"status": 404}, "returned HTTP 404"),
        ({"status": 401}, "fetch.auth"),
        ({"status": 302, "location": "/page"}, "more than 5 times"),
        ({"status": 302, "location": "file:rules.md"}, "valid http or https"),
        ({"body": "x" * 1_000_001}, "limit"),
        ({"body": b"%PDF\0"}, "not text"),
    ],
    ids=range(6),
)
def test_failures_name_the_cause_and_not_the_query(site, fetch_text, response, expected_message):
    site.serve("/page", **response)
    with pytest.raises(ServiceError, match=expected_message) as failure:
        fetch_text(site.build_url("docs.test", "/page?sig=abc123"))
    assert "abc123" not in str(failure.value)


def test_slow_download_times_out(site, fetch_text, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.2)
    site.serve("/slow", "Late.", delay=1)
    with pytest.raises(ServiceError, match="timed out after"):
        fetch_text(site.build_url("docs.test", "/slow"))


def test_extracts_text_from_html(site, fetch_text):
    page = "<style>p {}</style><h2 id='a'>Café</h2><script>x()</script><p>Be <b>brief</b> &amp; kind.</p><!-- no -->"
    site.serve("/page", page.encode("latin-1"), content_type="text/html; charset=iso-8859-1")
    assert fetch_text(site.build_url("docs.test", "/page")) == "## Café\n\nBe brief & kind."
