"""Every model route, inside the built image, which lacks parts of the libraries that the other tests have.

The subscription token's route is in test_image.py, since it first installs Claude Code.
"""

import hashlib
import json

import pytest

from tests.agent.cloud_cases import cloud, google_account  # noqa: F401
from tests.e2e import app
from tests.fakes.aws_sign_in import REFRESH_TOKEN, WEB_IDENTITY_TOKEN, FakeAwsSignIn
from tests.fakes.model import API_KEY, GEMINI_KEY, OPENAI_KEY
from triage.agent.model_services import CREDENTIALS
from triage.agent.options import AGENT

pytestmark = pytest.mark.slow

BEDROCK = {"use-bedrock": "true"}
VERTEX = {"use-vertex": "true"}
ROUTES = {
    "anthropic": {"agent": "claude", "anthropic-api-key": API_KEY},
    "gateway": {"anthropic-auth-token": API_KEY},
    "codex": {"agent": "codex", "openai-api-key": OPENAI_KEY},
    "gemini": {"agent": "gemini", "gemini-api-key": GEMINI_KEY},
    "openai-compatible": {"agent": "openai-compatible", "model": "local"},
}
SSO_CONFIG = """\
[default]
sso_session = acme
sso_account_id = 123456789012
sso_role_name = triage

[sso-session acme]
sso_start_url = https://sso.example.com/start
sso_region = eu-west-1
"""


@pytest.fixture
def investigate(e2e, start_job, cloud):  # noqa: F811
    """Return a function that runs a job and checks that the model's finding was filed and its tokens were counted."""
    cloud.script = e2e.script
    e2e.script.judge = lambda text: {"fix_complexity": "complex"}  # so that no fix is attempted
    urls = {
        "ANTHROPIC_BASE_URL": cloud.url,
        "ANTHROPIC_BEDROCK_BASE_URL": cloud.url,
        "ANTHROPIC_VERTEX_BASE_URL": cloud.url,
        "OPENAI_BASE_URL": f"{cloud.url}/v1",
        "GEMINI_BASE_URL": f"{cloud.url}/v1beta/openai",
    }

    def run_job(inputs, env=None, mounts=None):
        run = start_job(
            inputs | {"alert": app.capture_real_trace(), "sandbox": "off"}, urls | (env or {}), mounts
        ).finish()
        assert [issue["title"] for issue in e2e.github.issues] == [app.FINDING["title"]]
        assert run.requests == 1 and run.json["usage"]["output_tokens"] > 0
        return cloud.requests[-1]

    return run_job


def test_every_agent_and_credential_has_a_route():
    tested_inputs = {"claude-oauth-token", *BEDROCK, *VERTEX}.union(*ROUTES.values())
    assert {option.name for options in CREDENTIALS.values() for option in options} <= tested_inputs
    with pytest.raises(ValueError, match="expected one of") as error:
        AGENT.parse("?")
    agents = set(str(error.value).removeprefix("expected one of ").split(", "))
    assert agents - {"none"} == {inputs["agent"] for inputs in ROUTES.values() if "agent" in inputs}


@pytest.mark.parametrize("route", ROUTES)
def test_a_model_api(investigate, route):
    investigate(ROUTES[route])


def test_vertex(investigate, google_account, tmp_path):  # noqa: F811
    env = {"ANTHROPIC_VERTEX_PROJECT_ID": "shop", "GOOGLE_APPLICATION_CREDENTIALS": "/account.json"}
    request = investigate(VERTEX, env, {tmp_path / "account.json": "/account.json"})
    assert request.headers["authorization"] == "Bearer granted"


@pytest.mark.parametrize(
    ("env", "expected_authorization"),
    [
        ({"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}, "Credential=dummy-key-id/"),
        ({"AWS_BEARER_TOKEN_BEDROCK": "dummy-bedrock-key"}, "Bearer dummy-bedrock-key"),
    ],
    ids=["access-key", "bearer-token"],
)
def test_bedrock_with_a_key(investigate, env, expected_authorization):
    request = investigate(BEDROCK, env | {"AWS_REGION": "eu-west-1"})
    assert expected_authorization in request.headers["authorization"]


def test_bedrock_with_a_web_identity(investigate, e2e, tmp_path):
    sign_in = e2e.add_fake(FakeAwsSignIn())
    (tmp_path / "token").write_text(WEB_IDENTITY_TOKEN)
    env = {"AWS_WEB_IDENTITY_TOKEN_FILE": "/token", "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/triage"}
    request = investigate(BEDROCK, env | sign_in.env | {"AWS_REGION": "eu-west-1"}, {tmp_path / "token": "/token"})
    assert f"Credential={sign_in.key_id}/" in request.headers["authorization"]


def test_bedrock_with_an_expired_sso_token(investigate, e2e, tmp_path):
    sign_in = e2e.add_fake(FakeAwsSignIn())
    aws_directory = tmp_path / "aws"
    (aws_directory / "sso/cache").mkdir(parents=True)
    (aws_directory / "config").write_text(SSO_CONFIG)
    token = {"accessToken": "expired", "expiresAt": "2020-01-01T00:00:00Z", "refreshToken": REFRESH_TOKEN}
    token |= {"clientId": "dummy", "clientSecret": "dummy", "registrationExpiresAt": "2100-01-01T00:00:00Z"}
    cache_key = hashlib.sha1(b"acme", usedforsecurity=False).hexdigest()
    (aws_directory / f"sso/cache/{cache_key}.json").write_text(json.dumps(token))
    request = investigate(BEDROCK, sign_in.env | {"AWS_REGION": "eu-west-1"}, {aws_directory: "/github/home/.aws"})
    assert f"Credential={sign_in.key_id}/" in request.headers["authorization"]
