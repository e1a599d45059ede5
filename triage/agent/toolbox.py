"""Runs a model's tool calls. Every guard is here, so that it applies to every model."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

from triage.agent.conversation import ToolRequest, ToolResult, dump_compact_json
from triage.agent.schemas import build_api_schema, describe_argument_errors, repair_arguments
from triage.domain.agent import AgentError, Transcript
from triage.domain.clock import Deadline
from triage.domain.text import shorten
from triage.domain.tools import Json, Tool, ToolCall
from triage.errors import DeadlineError, ToolError, TriageError, suggest_close_match

SUBMIT_TOOL = "submit_result"
SUBMIT_DESCRIPTION = "Give your final answer and finish. It runs last, so it may share a turn with your other calls."
MAX_RESULT_CHARACTERS = 24_000
MAX_REJECTIONS = 3
READ_THREADS = 8


class Toolbox:
    """One conversation's tools. `accepted_result` is the submitted result, once it has passed validation."""

    def __init__(
        self,
        tools: Sequence[Tool],
        schema: Json,
        review: Callable[[Json], None] | None,
        transcript: Transcript,
        redact: Callable[[str], str],
        deadline: Deadline,
    ) -> None:
        self.accepted_result: Json | None = None
        self._tools = {tool.name: tool for tool in tools}
        self._schema = schema
        self._review = review
        self._transcript = transcript
        self._redact = redact
        self._deadline = deadline
        self._rejections: list[str] = []

    def build_declarations(self) -> list[Json]:
        tools = [(tool.name, tool.description, tool.parameters) for tool in self._tools.values()]
        return [
            {"name": name, "description": description, "parameters": build_api_schema(schema)}
            for name, description, schema in (*tools, (SUBMIT_TOOL, SUBMIT_DESCRIPTION, self._schema))
        ]

    def run_calls(self, calls: Sequence[ToolRequest]) -> list[ToolResult]:
        """Run one turn's `calls`: adjacent reads concurrently, other calls in order, and submissions last."""
        results: list[ToolResult] = []
        tool_calls = [call for call in calls if call.name != SUBMIT_TOOL]
        for are_reads, adjacent_calls in groupby(tool_calls, lambda call: self._has_access(call, "read")):
            if are_reads:
                results += self._run_batch(list(adjacent_calls), self._call_tool)
            else:
                for call in adjacent_calls:
                    results += self._run_batch([call], self._call_tool)
        failed_tools = [
            result.call.name for result in results if not result.ok and self._has_access(result.call, "edit", "write")
        ]
        for call in calls:
            if call.name == SUBMIT_TOOL and self.accepted_result is None:
                results += self._run_batch([call], lambda call: self._submit_result(call.arguments, failed_tools))
        if self.accepted_result is None and len(self._rejections) >= MAX_REJECTIONS:
            last_rejection = shorten(self._redact(self._rejections[-1]), 400)
            raise AgentError(
                f"The model's answer was rejected {len(self._rejections)} times. Last error: {last_rejection}"
            )
        return results

    def matches_schema(self, submission: Any) -> bool:
        return not describe_argument_errors(submission, self._schema)

    def _has_access(self, call: ToolRequest, *access: str) -> bool:
        return call.name in self._tools and self._tools[call.name].access in access

    def _run_batch(
        self, batch: list[ToolRequest], handler: Callable[[ToolRequest], tuple[Any, bool]]
    ) -> list[ToolResult]:
        self._deadline.get_remaining_seconds()
        inputs = [self._redact_input(call) for call in batch]
        for call, recorded_input in zip(batch, inputs, strict=True):
            self._transcript.listener("tool:call", {"tool": call.name, "input": recorded_input})
        results = []
        with ThreadPoolExecutor(READ_THREADS) as pool:
            outcomes = pool.map(handler, batch) if len(batch) > 1 else map(handler, batch)
            for call, recorded_input in zip(batch, inputs, strict=True):
                text = "The run ended during this call."
                ok = False
                try:
                    output, ok = next(outcomes)
                    text = self._render_output(output, call)
                finally:
                    self._transcript.calls.append(ToolCall(call.name, recorded_input, text, ok))
                    self._transcript.listener("tool:result", {"tool": call.name, "output": text, "ok": ok})
                results.append(ToolResult(call, text, ok))
        return results

    def _redact_input(self, call: ToolRequest) -> Any:
        if isinstance(call.arguments, dict):
            return self._redact_strings(call.arguments)
        return self._redact_strings({"text": call.arguments})

    def _call_tool(self, call: ToolRequest) -> tuple[Any, bool]:
        tool = self._tools.get(call.name)
        if tool is None:
            return (
                f"There is no tool {call.name!r} here.{suggest_close_match(call.name, [*self._tools, SUBMIT_TOOL])}",
                False,
            )
        arguments = repair_arguments(call.arguments, tool.parameters)
        if error_message := describe_argument_errors(arguments, tool.parameters):
            return error_message, False
        try:
            return tool.run(**arguments), True
        except DeadlineError:
            raise
        except TriageError as error:
            return str(error), False

    def _submit_result(self, submission: Any, failed_tools: list[str]) -> tuple[str, bool]:
        if failed_tools:
            return f"Not accepted, because {failed_tools[0]} failed in this turn. Fix that and submit again.", False
        submission = repair_arguments(submission, self._schema)
        try:
            if error_message := describe_argument_errors(submission, self._schema):
                raise ToolError(error_message)
            if self._review:
                self._review(submission)
        except ToolError as error:
            self._rejections.append(str(error))
            return str(error), False
        self.accepted_result = submission
        return "Accepted.", True

    def _render_output(self, output: Any, call: ToolRequest) -> str:
        """Redact `output` and then truncate it, since a truncated secret would not be detected."""
        text = self._redact_strings(output)
        if not isinstance(text, str):
            text = self._redact(dump_compact_json(text))  # again, for secrets that are only identifiable by their key
        if (excess := len(text) - MAX_RESULT_CHARACTERS) > 0:
            head_length = MAX_RESULT_CHARACTERS * 3 // 4
            hint = self._tools[call.name].truncation_hint if call.name in self._tools else ""
            return f"{text[:head_length]}\n[{excess:,} characters omitted. {hint}]\n{text[head_length + excess :]}"
        return text if text.strip() else "(empty)"

    def _redact_strings(self, data: Any) -> Any:
        """Redact each string in `data` before JSON encoding escapes it."""
        if isinstance(data, dict):
            return {key: self._redact_strings(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [self._redact_strings(item) for item in data]
        return self._redact(data) if isinstance(data, str) else data
