"""The SDK's Bedrock and Vertex clients against fakes of those clouds. Started by test_isolated.py."""

import base64
import json
import re
import struct
import zlib
from functools import partial
from urllib.parse import unquote

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.agent.support import AgentHarness, assert_sweep_opens_proven_pr, build_script, build_tool
from tests.e2e.environment import open_environment
from tests.fakes.model import FakeModel, call, submit
from tests.fakes.model_formats import Messages, build_failed_stream
from tests.fakes.server import Response, route
from triage.agent.metered_conversation import MAX_MODEL_ATTEMPTS
from triage.domain.agent import AgentError, CredentialError

pytestmark = pytest.mark.usefixtures("only_loopback")
OLDER_BEDROCK_MODELS = ("claude-opus-4-6-v1", "claude-sonnet-4-6", "claude-haiku-4-5-20251001-v1:0")


def encode_chunk_frame(event):
    payload = {"bytes": base64.b64encode(event.encode()).decode()}
    return encode_aws_frame({b":message-type": b"event", b":event-type": b"chunk"}, payload)


def build_bedrock_exception(exception_type):
    fields = {b":message-type": b"exception", b":exception-type": exception_type.encode()}
    frame = encode_aws_frame(fields, {"message": "Bedrock is unable to process your request."})
    return Response(frame, headers={"content-type": "application/vnd.amazon.eventstream"})


def encode_aws_frame(fields, body):
    fields = fields | {b":content-type": b"application/json"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in fields.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


class FakeCloud(FakeModel):
    @route("POST", r"/model/global\.anthropic\.(.+)/invoke-with-response-stream")
    def handle_bedrock(self, request, model):
        model = unquote(model)
        if re.search(r"-4-[56]", model) and model not in OLDER_BEDROCK_MODELS:
            return Response({"message": "The provided model identifier is invalid."}, 400)
        if model in OLDER_BEDROCK_MODELS and request.json["anthropic_version"] != "bedrock-2023-05-31":
            return Response({"message": "Invalid API version"}, 400)
        stream = self.serve(Messages(request.json | {"model": model, "stream": True}))
        events = [event for event in re.findall("data: (.*)", stream.body) if '"ping"' not in event]
        return Response(
            b"".join(map(encode_chunk_frame, events)), headers={"content-type": "application/vnd.amazon.eventstream"}
        )

    @route("POST", "/projects/shop/locations/[a-z0-9-]+/publishers/anthropic/models/(.+):streamRawPredict")
    def handle_vertex(self, request, model):
        return self.serve(Messages(request.json | {"model": model}))

    @route("POST", "/token")
    def handle_token(self, request):
        return {"access_token": "granted", "expires_in": 3600}


@pytest.fixture
def cloud():
    with FakeCloud(build_script([call("read")], [submit(cause="x")])) as fake:
        yield fake


def create_bedrock_harness(cloud, **env):
    return AgentHarness(
        {"SWENY_USE_BEDROCK": "true", "AWS_REGION": "eu-west-1", "ANTHROPIC_BEDROCK_BASE_URL": cloud.url} | env
    )


def create_vertex_harness(cloud, **env):
    env |= {"SWENY_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "shop", "ANTHROPIC_VERTEX_BASE_URL": cloud.url}
    return AgentHarness(env)


@pytest.mark.parametrize(
    ("env", "authorization_pattern"),
    [
        ({"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}, r"AWS4.*=dummy/\d+/eu-west-1/bedrock/"),
        ({"AWS_BEARER_TOKEN_BEDROCK": "dummy", "AWS_ACCESS_KEY_ID": "for-cloudwatch"}, "Bearer dummy"),
    ],
)
def test_bedrock(cloud, env, authorization_pattern):
    harness = create_bedrock_harness(cloud, **env)
    assert harness.run(build_tool("read", lambda: "text")) == {"cause": "x"}
    assert re.match(authorization_pattern, cloud.requests[1].headers["authorization"])
    assert harness.budget.usage.cost_usd > 0


@pytest.mark.parametrize(
    "model", ["claude-opus-4-6", "claude-sonnet-4-6", "claude-haiku-4-5", "global.anthropic.claude-opus-4-6-v1"]
)
def test_older_bedrock_models_use_versioned_ids_and_old_api(cloud, model):
    harness = create_bedrock_harness(cloud, AWS_BEARER_TOKEN_BEDROCK="dummy", SWENY_MODEL=model)
    assert harness.run(build_tool("read", lambda: "text")) == {"cause": "x"}
    assert harness.budget.usage.cost_usd > 0


def test_bedrock_without_credentials(cloud):
    with pytest.raises(CredentialError, match="cloud provider failed"):
        create_bedrock_harness(cloud).run()
    assert not cloud.requests


@pytest.mark.parametrize(("status", "message"), [(403, "check the AWS credentials"), (400, "has no model")])
def test_bedrock_rejection_raises_credential_error(cloud, status, message):
    reason = "The security token is expired" if status == 403 else "The provided model identifier is invalid."
    cloud.fail(Response({"message": reason}, status))
    with pytest.raises(CredentialError, match=message):
        create_bedrock_harness(cloud, AWS_BEARER_TOKEN_BEDROCK="dummy").run()


@pytest.mark.parametrize(
    ("exception_type", "expected_error", "expected_request_count"),
    [
        ("throttlingException", CredentialError, MAX_MODEL_ATTEMPTS),
        ("serviceUnavailableException", CredentialError, MAX_MODEL_ATTEMPTS),
        ("internalServerException", CredentialError, MAX_MODEL_ATTEMPTS),
        ("modelStreamErrorException", CredentialError, MAX_MODEL_ATTEMPTS),
        ("modelTimeoutException", CredentialError, MAX_MODEL_ATTEMPTS),
        ("validationException", AgentError, 1),
    ],
)
def test_bedrock_exception_frame_is_handled_as_its_http_status(
    cloud, retry_delays, exception_type, expected_error, expected_request_count
):
    cloud.fail(build_bedrock_exception(exception_type))
    harness = create_bedrock_harness(cloud, AWS_BEARER_TOKEN_BEDROCK="dummy")
    with pytest.raises(AgentError, match="unable to process") as failure:
        harness.run()
    assert type(failure.value) is expected_error
    assert len(cloud.requests) == expected_request_count
    assert harness.budget.usage.cost_usd == 0


@pytest.fixture
def google_account(cloud, tmp_path, monkeypatch):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "triage@example.com", "project_id": "shop"}
    account |= {"private_key": key.decode(), "token_uri": f"{cloud.url}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))


def test_vertex(cloud, google_account):
    assert create_vertex_harness(cloud).run(build_tool("read", lambda: "text")) == {"cause": "x"}
    assert cloud.requests[-1].headers["authorization"] == "Bearer granted"


def test_vertex_retries_an_overload_inside_the_stream(cloud, google_account, retry_delays):
    cloud.fail(build_failed_stream("overloaded_error"), path="streamRawPredict", times=MAX_MODEL_ATTEMPTS - 1)
    assert create_vertex_harness(cloud).run(build_tool("read", lambda: "text")) == {"cause": "x"}
    assert sum(retry_delays) > 180


def test_vertex_region_selects_the_endpoint_and_the_price(cloud, google_account):
    costs = []
    for env, expected_region in [({}, "global"), ({"CLOUD_ML_REGION": "europe-west1"}, "europe-west1")]:
        cloud.script = build_script([submit(cause="x")])
        harness = create_vertex_harness(cloud, **env)
        harness.run()
        assert f"/locations/{expected_region}/" in cloud.requests[-1].path
        costs.append(harness.budget.usage.cost_usd)
    assert costs[1] == pytest.approx(1.1 * costs[0])


def test_vertex_without_credentials(cloud, tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "missing.json"))
    harness = create_vertex_harness(cloud)
    with pytest.raises(CredentialError, match=r"cloud provider failed.*missing\.json"):
        harness.run()
    assert harness.budget.usage.cost_usd == 0


@pytest.mark.parametrize(
    "create_harness",
    [partial(create_bedrock_harness, AWS_BEARER_TOKEN_BEDROCK="dummy-bedrock-key"), create_vertex_harness],
)
def test_sweep_opens_proven_pr(cloud, google_account, tmp_path, create_harness):
    with open_environment(tmp_path) as e2e:
        e2e.remove_fakes(e2e.model)
        e2e.env |= create_harness(cloud).env
        cloud.script = e2e.script
        assert_sweep_opens_proven_pr(e2e)
