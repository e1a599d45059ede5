"""The agent loop: send a request, run the tool calls, and repeat until a result is submitted or a limit is reached."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from triage.agent.budget import RunBudget
from triage.agent.conversation import ConversationSetup, ModelReply, ToolRequest, ToolResult, parse_json_or_text
from triage.agent.metered_conversation import MeteredConversation, ModelService
from triage.agent.model_names import supports_effort
from triage.agent.prices import TokenCounts, compute_list_cost
from triage.agent.toolbox import SUBMIT_TOOL, Toolbox
from triage.agent.transcript_file import TranscriptFile
from triage.domain.agent import AgentError, Limits, Prompt, Transcript, Usage
from triage.domain.text import pluralize, to_single_line
from triage.domain.tools import Json, Tool
from triage.retry import MAX_ATTEMPTS

PROBE_TOKENS = 500  # includes thinking tokens
LAST_TURN_PROMPT = (
    f"This is your last turn. Call {SUBMIT_TOOL} now with what you have, and say what you are not sure of."
)
SUBMIT_REMINDER = f"Text is not read. Give your answer by calling {SUBMIT_TOOL}."
TRUNCATION_PROMPT = "Your reply was cut off and discarded, and none of its calls ran. Try again, more briefly."


@dataclass(frozen=True)
class AgentLoop:
    service: ModelService
    budget: RunBudget
    transcript_file: TranscriptFile | None

    @property
    def name(self) -> str:
        return f"{self.service.api.name} ({self.service.model})"

    @property
    def read_only_shell(self) -> bool:
        return self.service.read_only_shell

    def probe(self) -> str:
        """Send a real request, since listing models verifies neither credit nor access."""
        setup = ConversationSetup(self.service.model, "Be brief.")
        with closing(MeteredConversation(self.service, setup, self.budget, Usage(), PROBE_TOKENS)) as meter:
            meter.request_reply([], "Say OK.", MAX_ATTEMPTS)  # few attempts, since the command is interactive
        if self.budget.compute_cost(self.service.model, TokenCounts()) is None:
            return f"{self.name} responds; its price is unknown, so only max-run-tokens caps it"
        return f"{self.name} responds"

    def run(
        self,
        prompt: Prompt,
        tools: Sequence[Tool],
        schema: Json,
        limits: Limits,
        transcript: Transcript,
        review: Callable[[Json], None] | None = None,
    ) -> Json:
        service = self.service
        model = service.resolve_model_id(
            limits.model or (service.small_model if limits.use_small_model else service.model)
        )
        toolbox = Toolbox(tools, schema, review, transcript, self._sanitize_text, service.api.deadline)
        # an unknown model may not support the effort parameter
        is_known_model = compute_list_cost(model, TokenCounts()) is not None
        effort = limits.effort if is_known_model and supports_effort(model) else None
        setup = ConversationSetup(model, self._sanitize_text(prompt.system), toolbox.build_declarations(), effort)
        if self.transcript_file:
            self.transcript_file.record_setup(setup)
        with closing(
            MeteredConversation(service, setup, self.budget, transcript.usage, service.max_output_tokens)
        ) as meter:
            return self._run_turns(meter, toolbox, self._sanitize_text(prompt.user), limits.max_turns)

    def _run_turns(self, meter: MeteredConversation, toolbox: Toolbox, text: str, max_turns: int) -> Json:
        results: list[ToolResult] = []
        sent_prompts: set[str] = set()
        for turn in range(1, max_turns + 1):
            if turn == max_turns or meter.is_nearly_spent(results, text):
                text = f"{text}\n\n{LAST_TURN_PROMPT}".lstrip()
            if self.transcript_file:
                self.transcript_file.record_request(results, text)
            reply = meter.request_reply(results, text)
            if self.transcript_file:
                self.transcript_file.record_reply(reply)
            results, text = self._handle_reply(reply, toolbox)
            if toolbox.accepted_result is not None:
                return toolbox.accepted_result
            if text in (SUBMIT_REMINDER, TRUNCATION_PROMPT) and text in sent_prompts:
                meter.get_output_limit()  # raises if the budget is exhausted, which is the likelier cause
                raise AgentError(self._describe_missing_result(reply))
            sent_prompts.add(text)
        raise AgentError(
            f"The model submitted no result in {pluralize(max_turns, 'turn')}: raise the node's turn limit."
        )

    def _handle_reply(self, reply: ModelReply, toolbox: Toolbox) -> tuple[list[ToolResult], str]:
        """Return the tool results and the text to send in response to `reply`."""
        if reply.stop == "refused":
            raise AgentError(f"The model refused the task ({self._quote_reply(reply) or 'no reason given'}).")
        if reply.stop == "full":
            raise AgentError("The model's context window is full: lower `investigation-depth`, or use a larger model.")
        if reply.stop == "cut":
            return [], TRUNCATION_PROMPT
        if reply.calls or reply.stop == "paused":
            return toolbox.run_calls(reply.calls), ""
        parsed_text = parse_json_or_text(re.sub(r"\A\s*```(json)?|```\s*\Z", "", reply.text))
        if toolbox.matches_schema(parsed_text):
            return [], f"{toolbox.run_calls([ToolRequest('', SUBMIT_TOOL, parsed_text)])[0].text}\n\n{SUBMIT_REMINDER}"
        return [], SUBMIT_REMINDER

    def _describe_missing_result(self, reply: ModelReply) -> str:
        if reply.stop == "cut":
            return "The model's reply was cut off twice before it was complete: try another `model`."
        quoted_reply = self._quote_reply(reply) or "nothing"
        return f"The model did not call {SUBMIT_TOOL}, even when reminded. Its reply: {quoted_reply}"

    def _quote_reply(self, reply: ModelReply) -> str:
        return to_single_line(self._sanitize_text(reply.text), 200)

    def _sanitize_text(self, text: str) -> str:
        """Redact `text` and replace lone surrogates, which a request cannot encode."""
        return self.service.api.redact(text).encode(errors="replace").decode()
