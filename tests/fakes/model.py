"""A scripted model behind the three wire formats. It rejects what the real services reject.

def script(turn):
    if turn.number == 1:
        return [call("read_file", path="app.py")]
    return [submit(summary=turn.results[0].text)]

with FakeModel(script) as model:
    sweny("triage", env=model.env)
"""

import re

from tests.fakes.model_formats import (
    Call,
    Chat,
    InvalidRequestError,
    Messages,
    Responses,
    Stopped,
    Turn,
    estimate_tokens,
)
from tests.fakes.server import FakeService, Response, route

__all__ = ["API_KEY", "GEMINI_KEY", "OAUTH_TOKEN", "OPENAI_KEY", "FakeModel", "Stopped", "Turn", "call", "submit"]

API_KEY = "sk-ant-" + "api03-" + "fake" * 8
OAUTH_TOKEN = "sk-ant-" + "oat01-" + "fake" * 8
OPENAI_KEY = "sk-" + "proj-" + "fake" * 8
GEMINI_KEY = "AI" + "za" + "fake" * 8


def call(name, /, **arguments):
    return Call(name, arguments)


def submit(**arguments):
    return Call("submit_result", arguments)


class FakeModel(FakeService):
    """`script(turn)` returns a list of calls, a text, or either inside `Stopped`. A request with no tools gets "OK"."""

    def __init__(self, script=None):
        super().__init__()
        self.script = script
        self.turns = []
        self.models = r"(claude-(sonnet|opus|haiku|fable)-\d|gpt-\d|gemini-\d|local).*"
        self.billed = []  # (input, cached input, output) tokens of each response
        self.workspace_ids = []  # if any, API_KEY is not scoped to one workspace, and can use these
        self._prefixes = set()

    @property
    def env(self):
        return self.get_env("claude")

    def get_env(self, kind):
        return {
            "claude": {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": self.url},
            "oauth": {"CLAUDE_CODE_OAUTH_TOKEN": OAUTH_TOKEN, "ANTHROPIC_BASE_URL": self.url},
            "codex": {"SWENY_AGENT": "codex", "OPENAI_API_KEY": OPENAI_KEY, "OPENAI_BASE_URL": f"{self.url}/v1"},
            "gemini": {
                "SWENY_AGENT": "gemini",
                "GEMINI_API_KEY": GEMINI_KEY,
                "GEMINI_BASE_URL": f"{self.url}/v1beta/openai",
            },
            "openai-compatible": {
                "SWENY_AGENT": "openai-compatible",
                "SWENY_MODEL": "local",
                "OPENAI_BASE_URL": f"{self.url}/v1",
            },
        }[kind]

    @property
    def request_bytes(self):
        return sum(len(request.body) for request in self.requests)

    @route("POST", "/v1/messages")
    def create_message(self, request):
        key = _get_api_key(request)
        if key == OAUTH_TOKEN and not request.headers.get("user-agent", "").startswith("claude-cli"):
            self.violations.append("The OAuth token was sent by something other than Claude Code.")
            return Messages.build_error(401, "OAuth authentication is currently not supported.")
        if key not in (API_KEY, OAUTH_TOKEN):
            return Messages.build_error(401, "invalid x-api-key")
        if key == API_KEY and self.workspace_ids:
            workspace_id = request.headers.get("anthropic-workspace-id")
            if workspace_id is None:
                return Messages.build_error(400, "anthropic-workspace-id is required with an identity-linked API key")
            if not workspace_id.startswith("wrkspc_"):
                return Messages.build_error(400, "anthropic-workspace-id header must be a valid workspace ID.")
            if workspace_id not in self.workspace_ids:
                return Messages.build_error(404, f"Workspace `{workspace_id}` not found.")
        return self.serve(Messages(request.json))

    @route("POST", "/v1/responses")
    def create_response(self, request):
        if _get_api_key(request) != OPENAI_KEY:
            return Responses.build_error(401, "Incorrect API key provided.")
        return self.serve(Responses(request.json))

    @route("POST", "/v1/chat/completions")
    def create_chat_completion(self, request):
        return self.serve(Chat(request.json))

    @route("POST", "/v1beta/openai/chat/completions")
    def create_gemini_completion(self, request):
        is_authorized = _get_api_key(request) == GEMINI_KEY
        response = (
            self.serve(Chat(request.json)) if is_authorized else Chat.build_error(400, "Please pass a valid API key")
        )
        return response if response.status == 200 else Response([response.body], response.status)

    def serve(self, wire_format):
        if not re.fullmatch(self.models, wire_format.body["model"]):
            return wire_format.build_error(404, f"model: {wire_format.body['model']}")
        try:
            wire_format.check()
        except InvalidRequestError as rejection:
            self.violations.append(f"A real service would reject this request: {rejection}")
            return wire_format.build_error(400, str(rejection))
        turn = wire_format.build_turn()
        self.turns.append(turn)
        reply = self.script(turn) if turn.tools else "OK"
        reply = reply if isinstance(reply, Stopped) else Stopped(None, reply)
        output = reply.tokens or estimate_tokens(repr(reply.content)) + 20
        if output > turn.max_tokens:
            reply, output = Stopped(wire_format.truncation_reason, reply.content), turn.max_tokens
        self.billed.append((*self._count_input_tokens(wire_format), output))
        return wire_format.respond(reply, *self.billed[-1])

    def _count_input_tokens(self, wire_format):
        """Return the input token count, and how many of those tokens a previous request cached."""
        parts = wire_format.list_prompt_parts()
        prefixes = [repr(parts[: end + 1]) for end in range(len(parts))]
        cached = max((estimate_tokens(prefix) for prefix in prefixes if prefix in self._prefixes), default=0)
        if wire_format.is_caching_enabled():
            self._prefixes |= {prefixes[0], prefixes[-1]}
        return estimate_tokens(prefixes[-1]), cached if cached >= 512 else 0


def _get_api_key(request):
    return request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
