"""Builds an agent from the options. No SDK is imported until the first request."""

import gc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from triage.agent import claude_code_install, options
from triage.agent.budget import RunBudget
from triage.agent.conversation import Conversation, ConversationSetup
from triage.agent.loop import AgentLoop
from triage.agent.metered_conversation import ModelService
from triage.agent.model_names import resolve_bedrock_id, resolve_claude_id
from triage.agent.transcript_file import TranscriptFile
from triage.domain.agent import Agent
from triage.domain.clock import Deadline
from triage.domain.options import Option, Settings
from triage.domain.tools import Json
from triage.errors import ConfigError, import_extra
from triage.http import Api

# Any one of an agent's options is sufficient. If `agent` is not set, the first agent that has one is used.
CREDENTIALS: Mapping[str, tuple[Option[Any], ...]] = {
    "claude": (options.ANTHROPIC_KEY, options.OAUTH_TOKEN, options.GATEWAY_TOKEN, options.BEDROCK, options.VERTEX),
    "codex": (options.OPENAI_KEY,),
    "gemini": (options.GEMINI_KEY,),
}


def has_credential(settings: Settings) -> bool:
    """Return whether the selected agent, or any agent if `agent` is not set, has a credential."""
    agent = _select_agent(settings)
    if agent == "openai-compatible":
        return settings.is_set(options.OPENAI_URL)
    return any(map(settings.get, CREDENTIALS.get(agent, ())))


def create_agent(
    settings: Settings,
    env: Mapping[str, str],
    deadline: Deadline,
    redact: Callable[[str], str],
    budget: RunBudget,
    transcript_file: TranscriptFile | None = None,
) -> Agent:
    agent = _select_agent(settings)
    if not has_credential(settings):
        required_option = CREDENTIALS.get(agent, (options.OPENAI_URL,))[0]
        raise ConfigError(
            f"The {agent} agent needs {required_option.label}: set it, or use `agent: none` to run with no model."
        )
    factory = _ServiceFactory(settings, env, deadline, redact)
    builders = {"claude": factory.build_claude, "codex": factory.build_codex, "gemini": factory.build_gemini}
    return AgentLoop(builders.get(agent, factory.build_compatible)(), budget, transcript_file)


def _select_agent(settings: Settings) -> str:
    configured_agents = (agent for agent, credentials in CREDENTIALS.items() if any(map(settings.get, credentials)))
    return settings.get(options.AGENT) or next(configured_agents, "claude")


def _require_module(module: str, extra: str) -> None:
    if not find_spec(module.partition(".")[0]) or not find_spec(module):
        import_extra(module, extra)


@cache
def _import_adapter(name: str) -> ModuleType:
    """Import an adapter with garbage collection off: scanning an SDK's thousands of classes only adds latency."""
    gc.disable()
    try:
        return import_module(f"triage.agent.{name}")
    finally:
        gc.freeze()
        gc.enable()


def _build_messages_factory(class_name: str, **arguments: Any) -> Callable[[ConversationSetup], Conversation]:
    client = cache(lambda: _import_adapter("claude").connect(class_name, arguments))
    return lambda setup: _import_adapter("claude").Messages(setup, client())


@dataclass(frozen=True)
class _ServiceFactory:
    settings: Settings
    env: Mapping[str, str]
    deadline: Deadline
    redact: Callable[[str], str]

    def build_claude(self) -> ModelService:
        settings = self.settings
        if settings[options.BEDROCK] and settings[options.VERTEX]:
            raise ConfigError(f"Set only one of {options.BEDROCK.label} and {options.VERTEX.label}.")
        if settings[options.BEDROCK]:
            return self._build_bedrock()
        if settings[options.VERTEX]:
            return self._build_vertex()
        if settings.get(options.OAUTH_TOKEN):
            return self._build_claude_code()
        key_option = options.ANTHROPIC_KEY if settings.get(options.ANTHROPIC_KEY) else options.GATEWAY_TOKEN
        if settings[key_option].startswith("sk-ant-oat"):
            raise ConfigError(
                f"{key_option.label} contains a subscription token: pass it as {options.OAUTH_TOKEN.label}."
            )
        headers = {}
        if settings.get(options.WORKSPACE_ID):
            headers["anthropic-workspace-id"] = self._get_key(options.WORKSPACE_ID)
        start = _build_messages_factory(
            "Anthropic", api_key=self._get_key(key_option), base_url=self._get_anthropic_url(), default_headers=headers
        )
        return self._build_claude_service(
            "Anthropic", f"check {key_option.label}", start, settings.is_set(options.ANTHROPIC_URL)
        )

    def build_codex(self) -> ModelService:
        start = self._build_openai_factory("Responses", options.OPENAI_URL, options.OPENAI_KEY)
        models = self._select_models("gpt-6.2-sol", "gpt-6-luna", self.settings.is_set(options.OPENAI_URL))
        return ModelService(
            self._build_api("OpenAI", f"check {options.OPENAI_KEY.label}"), start, *models, read_only_shell=True
        )

    def build_gemini(self) -> ModelService:
        start = self._build_openai_factory("Chat", options.GEMINI_URL, options.GEMINI_KEY)
        models = self._select_models("gemini-3.8-flash", "gemini-3.8-flash", self.settings.is_set(options.GEMINI_URL))
        return ModelService(self._build_api("Gemini", f"check {options.GEMINI_KEY.label}"), start, *models)

    def build_compatible(self) -> ModelService:
        if not (model := self.settings.get(options.MODEL)):
            raise ConfigError("The openai-compatible agent needs `model`: set it to a model that the server has.")
        start = self._build_openai_factory("Chat", options.OPENAI_URL, options.OPENAI_KEY)
        api = self._build_api("The model server", f"check {options.OPENAI_KEY.label}")
        # some servers reject a limit above their context size
        return ModelService(api, start, model, model, max_output_tokens=8192)

    def _build_bedrock(self) -> ModelService:
        _require_module("boto3", "aws")
        region = self.env.get("AWS_REGION") or self.env.get("AWS_DEFAULT_REGION")
        if not region:
            raise ConfigError("Bedrock needs AWS_REGION: set it to a region such as us-east-1.")
        credentials: Json = {
            "aws_access_key": self.env.get("AWS_ACCESS_KEY_ID") or None,
            "aws_secret_key": self.env.get("AWS_SECRET_ACCESS_KEY") or None,
            "aws_session_token": self.env.get("AWS_SESSION_TOKEN") or None,
        }
        if self.settings.get(options.BEDROCK_KEY):
            credentials = {"api_key": self._get_key(options.BEDROCK_KEY)}
        elif bool(credentials["aws_access_key"]) != bool(credentials["aws_secret_key"]):
            raise ConfigError("Bedrock needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.")
        base_url = self.env.get("ANTHROPIC_BEDROCK_BASE_URL") or None
        start = _build_messages_factory("AnthropicBedrock", aws_region=region, base_url=base_url, **credentials)
        return self._build_claude_service(
            "Bedrock", "check the AWS credentials and their model access", start, True, resolve_bedrock_id
        )

    def _build_vertex(self) -> ModelService:
        _require_module("google.auth", "vertex")
        if not (project := self.env.get("ANTHROPIC_VERTEX_PROJECT_ID")):
            raise ConfigError("Vertex AI needs ANTHROPIC_VERTEX_PROJECT_ID: set it to the Google Cloud project's id.")
        region = self.settings[options.VERTEX_REGION]
        base_url = self.env.get("ANTHROPIC_VERTEX_BASE_URL") or None
        start = _build_messages_factory("AnthropicVertex", project_id=project, region=region, base_url=base_url)
        return self._build_claude_service(
            "Vertex AI", "check the Google credentials and their model access", start, True
        )

    def _build_claude_code(self) -> ModelService:
        if not claude_code_install.can_install():
            _require_module(claude_code_install.MODULE, "claude-code")
        token = self._get_key(options.OAUTH_TOKEN)
        base_url = self._get_anthropic_url()

        def start_conversation(setup: ConversationSetup) -> Conversation:
            claude_code_install.install_if_missing(service.api, self.env)
            conversation: Conversation = _import_adapter("claude_code").ClaudeCode(setup, token, base_url)
            return conversation

        hint = f"renew {options.OAUTH_TOKEN.label} with `claude setup-token`"
        service = self._build_claude_service(
            "Claude Code", hint, start_conversation, self.settings.is_set(options.ANTHROPIC_URL)
        )
        # a reply gets a quarter: see `ClaudeCode._start_session`
        return replace(service, max_output_tokens=64_000)

    def _build_claude_service(
        self,
        name: str,
        hint: str,
        start: Callable[[ConversationSetup], Conversation],
        is_custom_endpoint: bool,
        resolve_model_id: Callable[[str], str] = resolve_claude_id,
    ) -> ModelService:
        model, small_model = self._select_models("sonnet", "haiku", is_custom_endpoint)
        return ModelService(self._build_api(name, hint), start, resolve_model_id(model), small_model, resolve_model_id)

    def _build_openai_factory(
        self, class_name: str, url_option: Option[str], key_option: Option[str]
    ) -> Callable[[ConversationSetup], Conversation]:
        _require_module("openai", "openai")
        # the SDK requires a key, even for a local server
        api_key = self._get_key(key_option) if self.settings.get(key_option) else "none"

        def start_conversation(setup: ConversationSetup) -> Conversation:
            gpt = _import_adapter("gpt")
            conversation: Conversation = getattr(gpt, class_name)(
                setup, gpt.connect(self.settings[url_option], api_key)
            )
            return conversation

        return start_conversation

    def _select_models(self, default_model: str, small_model: str, is_custom_endpoint: bool) -> tuple[str, str]:
        """Return the main and the small model. A custom endpoint may serve only the configured model, so use it for
        both.
        """
        configured_model = self.settings.get(options.MODEL)
        return (
            configured_model or default_model,
            configured_model if configured_model and is_custom_endpoint else small_model,
        )

    def _get_anthropic_url(self) -> str:
        """Return the base URL without /v1, which the SDK appends and a gateway's documentation often includes."""
        return self.settings[options.ANTHROPIC_URL].removesuffix("/v1")

    def _get_key(self, option: Option[str]) -> str:
        key = self.settings[option]
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{option.label} contains a line break or an invalid character: paste it again.")
        return key

    def _build_api(self, name: str, hint: str) -> Api:
        """Build an `Api` for its retry policy only: the SDK has the URL."""
        return Api(name, "", self.deadline, self.redact, hint)
