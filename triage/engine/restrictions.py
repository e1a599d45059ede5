"""The parts of the workflow format that restrict a node or a run: permissions, budgets and outputs."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from triage.domain.tools import Json
from triage.engine.model_base import (
    NOT_EMPTY,
    Count,
    CountUpTo100,
    NonEmptyNames,
    Text,
    TextOr,
    WorkflowPart,
    accept_shorthand,
)

NodeAccess = Literal["read", "write"]
ToolClass = Literal["shell", "write", "edit", "net", "subagent"]
# No built-in tool belongs to the classes net and subagent.
TOOL_BY_CLASS = {"shell": "shell", "write": "write_file", "edit": "edit_file"}
OutputType = Literal["issue", "comment", "issue_state", "pr", "pr_update"]
DEFAULT_CAPS: dict[OutputType, int] = {"issue": 10, "comment": 10, "issue_state": 10, "pr": 1, "pr_update": 5}
Association = Literal["OWNER", "MEMBER", "COLLABORATOR", "CONTRIBUTOR", "FIRST_TIME_CONTRIBUTOR", "FIRST_TIMER", "NONE"]


class Permissions(WorkflowPart):
    access: NodeAccess | None = Field(None, description="write adds file edits, the shell and skills' write tools.")
    deny: list[ToolClass] = Field([], min_length=1, description="Classes of built-in tools to remove. Wins over allow.")
    allow: list[Literal["shell", "write", "edit"]] = Field(
        [], min_length=1, description="Classes of built-in tools that the node needs. Requires write access."
    )
    strict: StrictBool = Field(False, description="Load only the MCP servers that the node lists under skills.")
    native: Literal["default", "none"] = Field("default", description="none removes the repository tools.")

    @model_validator(mode="after")
    def _require_key(self) -> Self:
        return self._require_fields(*type(self).model_fields)

    def inherit_from(self, parent: Permissions) -> Self:
        """Return a copy that also has every restriction of `parent`, and its access as the default."""
        inherited = {
            "access": self.access or parent.access,
            "deny": [*self.deny, *parent.deny],
            "strict": self.strict or parent.strict,
            "native": "none" if parent.native == "none" else self.native,
        }
        return self.model_copy(update=inherited)


ShortPermissions = Annotated[Permissions, accept_shorthand("access", NodeAccess | Permissions)]


class Budget(WorkflowPart):
    tokens: Count | None = Field(None, description="The maximum of input and output tokens, without cache reads.")
    cost_usd: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = Field(
        None, description="The maximum cost, in US dollars."
    )

    @model_validator(mode="after")
    def _require_unit(self) -> Self:
        return self._require_fields("tokens", "cost_usd")


class InputReference(WorkflowPart):
    input: Text = Field(description="The name of the input that contains the value.")


def resolve_pin(pin: str | InputReference, run_input: Json) -> str:
    """Return the value of an output's `number` or `target`: empty if it names an input that is not set."""
    value = run_input.get(pin.input) if isinstance(pin, InputReference) else pin
    return str(value or "").strip()


def _validate_ticket_number(value: Any) -> Any:
    if type(value) is int and value < 1:
        raise ValueError("must be greater than or equal to 1")
    return value


_ACCEPT_INTEGER = BeforeValidator(_validate_ticket_number, Count | str | InputReference)


class Output(WorkflowPart):
    type: OutputType = Field(description="What the node may ask to have filed.")
    max: CountUpTo100 | None = Field(None, description="The maximum number in one run.")
    title_prefix: Annotated[Text, Field(max_length=64)] | None = Field(
        None, description="Prepended to the title of an issue or a pr."
    )
    labels: NonEmptyNames = Field([], description="Added to the labels of an issue or a pr.")
    number: Annotated[TextOr[InputReference], _ACCEPT_INTEGER] | None = Field(
        None,
        description="The only ticket that a comment or an issue_state may change.",
    )
    state: Literal["reopen"] | None = Field(None, description="The only change that an issue_state may make.")
    via: Literal["github", "linear"] | None = Field(None, description="The provider that must be configured.")
    target: TextOr[InputReference] | None = Field(None, description="The repository or team that must be configured.")


ShortOutput = Annotated[Output, accept_shorthand("type", OutputType | Output)]


class Approval(WorkflowPart):
    required: Literal[False] = Field(description="Must be false: approval bundles are not supported.")


class SafeOutputs(WorkflowPart):
    max: CountUpTo100 = Field(25, description="The maximum number of writes in one run.")
    allow: Annotated[list[OutputType], NOT_EMPTY] = Field(
        list(DEFAULT_CAPS), description="The types that any node may ask for."
    )
    staged: StrictBool = Field(False, description="Preview every write, as --stage does.")
    trusted_actors: NonEmptyNames = Field([], description="GitHub logins whose runs may write.")
    trusted_associations: Annotated[list[Association], NOT_EMPTY] = Field(
        [], description="Author associations of the triggering event whose runs may write."
    )
    screen: Literal[False] = Field(False, description="Must be false: use a judge eval instead.")
    approval: Approval | None = Field(None, description="Not supported: use staged instead.")
