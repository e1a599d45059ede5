"""The workflow format. docs/workflow.schema.json, which editors use, is generated from these models."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    WithJsonSchema,
    model_validator,
)

from triage.domain import mcp_server
from triage.domain.tools import Json
from triage.engine.model_base import (
    NOT_EMPTY,
    Count,
    CountUpTo100,
    Names,
    NonEmptyNames,
    Text,
    TextOr,
    WorkflowPart,
    wrap_in_list,
)
from triage.engine.restrictions import (
    DEFAULT_CAPS,
    TOOL_BY_CLASS,
    Budget,
    OutputType,
    Permissions,
    SafeOutputs,
    ShortOutput,
    ShortPermissions,
)

CHECKOUT_TOOLS = ("edit_file", "write_file", "shell")  # what `permissions: write` adds
CLAUDE_CODE_TOOLS = {
    "Read": "read_file",
    "Glob": "list_files",
    "LS": "list_files",
    "Grep": "search_code",
    "Write": "write_file",
    "Edit": "edit_file",
    "MultiEdit": "edit_file",
    "Bash": "shell",
}
REPOSITORY_TOOLS = (*CLAUDE_CODE_TOOLS.values(), "git_log", "git_show", "git_blame", "read_dependency")
PATH_PATTERN = r"[^.\[\]:]+(\.[^.\[\]]+|\[(\*|[0-9]{1,9})\])*"
SOURCE_KINDS = ("inline", "file", "url")
SPEC_VERSIONS = ("1", "2", "3")


def normalize_tool_name(tool: str) -> str:
    """Translate a Claude Code tool name, which older files use, to the built-in tool's name."""
    return CLAUDE_CODE_TOOLS.get(tool, tool)


def _validate_source(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"url", "type"} and value["type"] == "fetch":
        value = {"url": value["url"]}  # SWEny's only URL type, which is also its default
    text = value
    if isinstance(value, dict) and len(value) == 1:
        text = next((value[kind] for kind in SOURCE_KINDS if kind in value), None)
    if not isinstance(text, str) or not text.strip():
        raise ValueError("must be text, or a map with one of inline, file or url; quote text that contains ': '")
    return value


def _validate_path(path: str) -> str:
    if not re.fullmatch(f"((all|any): ?)?{PATH_PATTERN}", path):
        raise ValueError("must be a dotted path, such as any:findings[*].severity")
    return path


def _validate_spec_version(version: Any) -> Any:
    if version not in SPEC_VERSIONS:
        raise ValueError(f"must be a quoted version that this release supports: {', '.join(map(repr, SPEC_VERSIONS))}")
    return version


def _validate_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression ({error})") from error
    return pattern


_SOURCE_MAP = {
    "type": "object",
    "properties": {kind: {"type": "string"} for kind in SOURCE_KINDS},
    "additionalProperties": False,
    "minProperties": 1,
    "maxProperties": 1,
}
DocumentSource = Annotated[
    str | Json, BeforeValidator(_validate_source), WithJsonSchema({"anyOf": [{"type": "string"}, _SOURCE_MAP]})
]
DottedPath = Annotated[str, AfterValidator(_validate_path)]


class Cascade(WorkflowPart):
    sources: Annotated[list[DocumentSource], BeforeValidator(wrap_in_list, list[DocumentSource] | DocumentSource)] = (
        Field([], description="Text, files or URLs.")
    )
    only: StrictBool = Field(False, description="Use these sources alone, without the workflow's and the run's.")


def _expand_cascade(value: Any) -> Any:
    is_cascade = isinstance(value, dict) and not value.keys() & SOURCE_KINDS
    return value if is_cascade else {"sources": value}


Sources = Annotated[
    Cascade, BeforeValidator(_expand_cascade, json_schema_input_type=list[DocumentSource] | DocumentSource | Cascade)
]


class Match(WorkflowPart):
    path: DottedPath = Field(description="A dotted path. [*] expands a list; the prefix is all: (default) or any:.")
    equals: Any = Field(None, description="The value must equal this.")
    in_: list[Any] | None = Field(None, alias="in", description="The value must be one of these.")
    matches: Annotated[str, NOT_EMPTY, AfterValidator(_validate_pattern)] | None = Field(
        None, description="The value must contain a match of this regular expression."
    )

    @model_validator(mode="after")
    def _require_one_operator(self) -> Self:
        return self._require_fields("equals", "in_", "matches", exactly_one=True)


class ValueChecks(WorkflowPart):
    output_required: Annotated[list[DottedPath], NOT_EMPTY, BeforeValidator(wrap_in_list, list[str] | str)] = Field(
        [], description="Paths that must be present and not null."
    )
    output_matches: list[Match] = Field([], min_length=1, description="Tests that values must pass.")


class Requires(ValueChecks):
    on_fail: Literal["fail", "skip"] = Field("fail", description="Whether to fail the run or to skip this node.")

    @model_validator(mode="after")
    def _require_check(self) -> Self:
        return self._require_fields("output_required", "output_matches")


class Rule(ValueChecks):
    any_tool_called: NonEmptyNames = Field([], description="One of these tools was called successfully.")
    all_tools_called: NonEmptyNames = Field([], description="Each of these tools was called successfully.")
    no_tool_called: NonEmptyNames = Field([], description="None of these tools was called, even unsuccessfully.")


_RULE_KEYS = {
    "value": ("output_required", "output_matches"),
    "function": ("any_tool_called", "all_tools_called", "no_tool_called"),
}


class Evaluator(WorkflowPart):
    name: Text = Field(description="Later nodes read the result at <node>.evals.<name>.pass.")
    kind: Literal["value", "function", "judge"] = Field(
        description="value checks the node's data, function its tool calls, and judge asks a model."
    )
    rule: Rule | None = Field(None, description="What a value or function eval checks.")
    rubric: Text | None = Field(None, description="The question that a judge answers.")
    pass_when: Text = Field("yes", description="The judge's verdict that counts as a pass.")
    model: Text | None = Field(None, description="The judge's model.")

    @model_validator(mode="after")
    def _validate_kind_keys(self) -> Self:
        set_keys = self.model_fields_set - {"name", "kind", "rule"}
        set_keys |= {key for key, value in self.rule or () if value}
        if self.kind == "judge":
            required_keys, allowed_keys = ["rubric"], {"rubric", "pass_when", "model"}
        else:
            required_keys, allowed_keys = [f"rule.{key}" for key in _RULE_KEYS[self.kind]], set(_RULE_KEYS[self.kind])
        if set_keys - allowed_keys:
            raise ValueError(
                f"is a {self.kind} eval, which has no {min(set_keys - allowed_keys)}: remove it or change kind"
            )
        if not set_keys or (self.kind == "judge" and not self.rubric):
            raise ValueError(f"is a {self.kind} eval, which needs {' or '.join(required_keys)}")
        return self


class Reflection(WorkflowPart):
    auto: Literal[True] | None = Field(None, description="A model determines what to change.")
    reflect: Text | None = Field(None, description="A model determines what to change by answering this.")

    @model_validator(mode="after")
    def _require_one_mode(self) -> Self:
        return self._require_fields("auto", "reflect", exactly_one=True)


class Retry(WorkflowPart):
    max: StrictInt = Field(ge=1, le=10, description="How many more attempts the node gets after a failed eval.")
    instruction: TextOr[Reflection] | None = Field(None, description="Advice to add to the list of failed evals.")


class ToolFilter(WorkflowPart):
    allow: NonEmptyNames | None = Field(None, description="Offer only these skill tools.")
    deny: NonEmptyNames = Field([], description="Never offer these skill tools. Wins over allow.")

    @model_validator(mode="after")
    def _require_filter(self) -> Self:
        return self._require_fields("allow", "deny")

    def is_allowed(self, tool: str) -> bool:
        return tool not in self.deny and (self.allow is None or tool in self.allow)


class Node(WorkflowPart):
    model_config = ConfigDict(json_schema_extra={"anyOf": [{"required": ["uses"]}, {"required": ["instruction"]}]})

    name: str = Field("", description="The node's display name. Required without uses.")
    uses: Text | None = Field(None, description="A built-in step to run. Without it, a model does the node.")
    instruction: DocumentSource | None = Field(None, description="What the model is to do. Required without uses.")
    skills: Names = Field([], description="Skills whose tools the node gets. Those without credentials are left out.")
    output: Json | None = Field(None, description="A JSON Schema for the node's data. Edges see only its properties.")
    permissions: ShortPermissions | None = Field(
        None, description="read or write. The default is the workflow's, or read."
    )
    outputs: Annotated[list[ShortOutput], NOT_EMPTY, BeforeValidator(wrap_in_list, list[ShortOutput] | OutputType)] = (
        Field([], description="The issues, comments, reopenings and pull requests that the node may ask for.")
    )
    budget: Budget | None = Field(None, description="The spending limit of one visit, with its retries and judges.")
    model: Text | None = Field(None, description="The model for this node, instead of the workflow's.")
    max_turns: Count | None = Field(None, description="The maximum number of model turns, instead of the run's limit.")
    tools: ToolFilter | None = Field(None, description="Filters the skills' tools.")
    disallowed_tools: Names = Field([], description="Built-in tools to remove: Read, Write, Edit, Bash and so on.")
    fail_soft: StrictBool = Field(False, description="Continue if the model fails. Never applies to a failed eval.")
    rules: Sources | None = Field(None, description="Rules to add to the workflow's and the run's.")
    context: Sources | None = Field(None, description="Background to add to the workflow's and the run's.")
    requires: Requires | None = Field(None, description="Checks on the context, made before the node runs.")
    eval: list[Evaluator] = Field(
        [], min_length=1, description="Checks on the node's work. Nothing is filed unless all pass."
    )
    eval_policy: Literal["all_pass"] = Field("all_pass", description="Every eval must pass.")
    judge_model: Text | None = Field(None, description="The model for this node's judges.")
    retry: Retry | None = Field(None, description="Run the node again when an eval fails.")
    on_fail: Literal["halt", "continue"] = Field("halt", description="continue follows the edges of a failed node.")
    kind: Literal["agent"] = Field("agent", description="Must be agent: map nodes are not supported.")
    route_by: Literal["agent"] = Field("agent", description="Must be agent: decision models are not supported.")

    @property
    def access(self) -> str:
        return (self.permissions and self.permissions.access) or "read"

    @property
    def caps(self) -> dict[str, int]:
        return {output.type: output.max or DEFAULT_CAPS[output.type] for output in self.outputs}

    @property
    def removed_tools(self) -> set[str]:
        tools = set(map(normalize_tool_name, self.disallowed_tools))
        if self.permissions:
            tools.update(tool for tool_class, tool in TOOL_BY_CLASS.items() if tool_class in self.permissions.deny)
            if self.permissions.native == "none":
                tools.update(REPOSITORY_TOOLS)
        return tools

    @property
    def added_fields(self) -> list[str]:
        """The fields that the engine can add to this node's data."""
        fields = ["safe_outputs"] if self.outputs else []
        fields += ["evals"] if self.eval else []
        fields += ["fail_soft"] if self.fail_soft else []
        fields += ["error"] if self.fail_soft or self.on_fail == "continue" else []
        return fields + (["skipped_reason"] if self.requires and self.requires.on_fail == "skip" else [])


class Expression(WorkflowPart):
    expr: Text = Field(description="A CEL expression over input and earlier nodes' data. It costs no model request.")


def _validate_condition(condition: Any) -> Any:
    if not isinstance(condition, str | dict):
        raise ValueError("must be text or {expr: ...}")
    return condition


class Edge(WorkflowPart):
    from_: Text = Field(alias="from", description="The node that has just ended.")
    to: Text = Field(description="The node to run next.")
    when: Annotated[TextOr[Expression], BeforeValidator(_validate_condition)] | None = Field(
        None, description="{expr: ...}, or plain language for a model to decide. Without it, the edge is the default."
    )
    description: Text | None = Field(
        None,
        description="The condition in plain language. A model decides by it if the expression cannot be evaluated.",
    )
    max_iterations: CountUpTo100 | None = Field(
        None, description="How often the edge can be taken. Every cycle needs one."
    )

    @property
    def condition(self) -> str:
        return self.when.expr if isinstance(self.when, Expression) else self.when or ""

    @property
    def prose_condition(self) -> str | None:
        return self.when if isinstance(self.when, str) else self.description


def _validate_mcp_server(value: Json) -> Json:
    try:
        mcp_server.parse_server(value)
    except ValueError as error:
        raise ValueError(f"is not a valid server: {error}") from None
    return value


McpSettings = Annotated[Json, AfterValidator(_validate_mcp_server), WithJsonSchema(mcp_server.JSON_SCHEMA)]


class InlineSkill(WorkflowPart):
    name: str = Field("", description="The skill's display name.")
    description: str = Field("", description="What the skill is for.")
    instruction: Text | None = Field(None, description="Added to the prompt of each node that lists the skill.")
    mcp: McpSettings | None = Field(None, description="An MCP server whose tools the skill offers.")

    @model_validator(mode="after")
    def _require_content(self) -> Self:
        return self._require_fields("instruction", "mcp")


class Input(WorkflowPart):
    type: Literal["string", "number", "boolean", "string[]"] = Field(description="The value's type.")
    description: str = Field("", description="What the value is for.")
    required: StrictBool = Field(False, description="Refuse to run without it.")
    default: Any = Field(None, description="The value when none is given.")
    enum: list[Any] | None = Field(None, min_length=1, description="The values allowed.")

    @model_validator(mode="after")
    def _validate_default_and_enum(self) -> Self:
        if self.default is not None and self.required:
            raise ValueError("is required and has a default: keep one of the two")
        if self.default is not None and (error_message := self.find_error(self.default)):
            raise ValueError(f"has a default that {error_message}")
        for choice in self.enum or ():
            if error_message := self.find_error(wrap_in_list(choice) if self.type == "string[]" else choice):
                raise ValueError(f"has an enum value, {choice!r}, that {error_message}")
        return self

    def find_error(self, value: Any) -> str | None:
        allowed_types, type_description = {
            "string": ((str,), "text (quote a number)"),
            "number": ((int, float), "a number, without quotes"),
            "boolean": ((bool,), "true or false, without quotes"),
            "string[]": ((str,), "a list of strings"),
        }[self.type]
        items = wrap_in_list(value)
        if isinstance(value, list) != (self.type == "string[]") or any(
            type(item) not in allowed_types for item in items
        ):
            return f"must be {type_description}"
        if self.enum and value not in self.enum and any(item not in self.enum for item in items):
            return f"must be one of {', '.join(map(repr, self.enum))}"
        return None


class Workflow(WorkflowPart):
    """A sweny workflow: nodes, and the edges between them."""

    # `parse_workflow` reports unknown keys, since some are only metadata
    model_config = ConfigDict(extra="ignore")

    spec_version: Annotated[str, BeforeValidator(_validate_spec_version)] | None = Field(
        None, description="The version of SWEny's format that the file was written for. Selects SWEny's defaults."
    )
    id: Text = Field(description="A short name for the workflow.")
    name: Text = Field(description="The workflow's display name.")
    description: str = Field("", description="What the workflow does.")
    workflow_type: Literal["pr_review", "e2e_test", "content_generation", "monitor", "data_sync", "generic"] = Field(
        "generic", description="A label, reported when the run starts."
    )
    entry: Text = Field(description="The node that runs first.")
    nodes: dict[str, Node] = Field(description="The nodes, by id.")
    edges: list[Edge] = Field(description="What runs after what. With no edge left to take, the run ends.")
    then: Text | None = Field(None, description="The workflow to run after this one: a built-in's name, or a file.")
    inputs: dict[str, Input] = Field({}, description="The values that --input may give, by name.")
    skills: dict[str, InlineSkill] = Field({}, description="Skills defined in this file, by id.")
    rules: Sources | None = Field(None, description="Rules for every model node, added to the run's.")
    context: Sources | None = Field(None, description="Background for every model node, added to the run's.")
    model: Text | None = Field(None, description="The model, instead of the run's.")
    judge_model: Text | None = Field(None, description="The model for judges. The default is a small one.")
    judge_budget: StrictInt | None = Field(None, ge=0, description="The maximum number of judge requests in one run.")
    safe_outputs: SafeOutputs = Field(default_factory=SafeOutputs.model_construct, description="Limits on all writes.")
    permissions: ShortPermissions | None = Field(None, description="The default and the ceiling for every node.")
    budget: Budget | None = Field(None, description="The spending limit of the run, and the ceiling for every node.")
    context_mode: Literal["bounded", "full"] | None = Field(
        None, description="bounded shows a model only the declared output fields of earlier nodes."
    )

    @property
    def has_bounded_context(self) -> bool:
        return self.context_mode == "bounded" if self.context_mode else self.spec_version is not None

    def resolve_nodes(self) -> Self:
        """Return a copy in which each node has its effective permissions and output caps."""
        nodes = {node_id: self._resolve_node(node) for node_id, node in self.nodes.items()}
        return self.model_copy(update={"nodes": nodes})

    def _resolve_node(self, node: Node) -> Node:
        updates: Json = {}
        if self.permissions:
            permissions = node.permissions or Permissions.model_construct()
            if node.outputs and not permissions.access:  # such a node writes through the gate, so it inherits no access
                permissions = permissions.model_copy(update={"access": "read"})
            updates["permissions"] = permissions.inherit_from(self.permissions)
        if self.spec_version:  # SWEny's default cap is 1
            updates["outputs"] = [output.model_copy(update={"max": output.max or 1}) for output in node.outputs]
        return node.model_copy(update=updates)
