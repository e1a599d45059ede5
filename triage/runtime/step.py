"""Defines a built-in step: typed input from the context, typed output, and write requests for the gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from triage.domain.tools import Json
from triage.engine import NodeCall, NodeOutcome, StepInfo
from triage.errors import TriageError
from triage.outputs.requests import Request
from triage.runtime.context import RunContext


class StepData(BaseModel):
    model_config = ConfigDict(defer_build=True)


class EmptyInput(StepData):
    pass


@dataclass(frozen=True)
class Step[InputT: StepData]:
    """A built-in step, which a node selects with `uses`. `handler` returns the node's data and its write requests."""

    input_type: type[InputT]
    output_type: type[StepData]
    handler: Callable[[InputT, NodeCall, RunContext], tuple[StepData, Sequence[Request]]]
    calls_model: bool = False
    outputs: tuple[str, ...] = ()
    access: str = "read"

    @property
    def info(self) -> StepInfo:
        required_fields = tuple(name for name, field in self.input_type.model_fields.items() if field.is_required())
        return StepInfo(
            required_fields, tuple(self.output_type.model_fields), self.calls_model, self.outputs, self.access
        )

    def run(self, call: NodeCall, run: RunContext) -> NodeOutcome:
        data, requests = self.handler(parse_step_input(self.input_type, call.context), call, run)
        return NodeOutcome(data.model_dump(mode="json"), list(requests))


def parse_step_input[InputT: StepData](input_type: type[InputT], context: Json) -> InputT:
    """Parse a step's input from previous results. Each field comes from the latest node that has it."""
    fields: Json = {}
    for node, data in context.items():
        if node != "input":
            fields.update(data)
    try:
        return input_type.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        path = ".".join(map(str, first_error["loc"]))
        raise TriageError(f"A previous node's {path} is invalid input for this step: {first_error['msg']}.") from None


class _CompactSchemaGenerator(GenerateJsonSchema):
    """Omits titles and defaults, which give a model no information but cost tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])


def build_result_schema(model: type[StepData]) -> Json:
    """Return the compact JSON schema of `model`, for use as the schema of an LLM's result."""
    return model.model_json_schema(schema_generator=_CompactSchemaGenerator)
