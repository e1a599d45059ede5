"""Loads, validates and runs workflows, independently of triage and of models: a `Host` executes each node."""

from triage.engine.counts import check_counts
from triage.engine.diagram import render_mermaid
from triage.engine.executor import execute_workflow
from triage.engine.host import (
    Catalog,
    Host,
    ModelQuestion,
    NodeCall,
    NodeOutcome,
    NodeResult,
    RunResult,
    SkillInfo,
    StepInfo,
)
from triage.engine.inputs import resolve_input
from triage.engine.model import CHECKOUT_TOOLS, DocumentSource, Edge, InlineSkill, Node, Workflow
from triage.engine.model_advisor import build_context_tools, quote_data
from triage.engine.problems import ValidationProblem, ValidationResult
from triage.engine.validation import check_workflow, load_workflow

__all__ = [
    "CHECKOUT_TOOLS",
    "Catalog",
    "DocumentSource",
    "Edge",
    "Host",
    "InlineSkill",
    "ModelQuestion",
    "Node",
    "NodeCall",
    "NodeOutcome",
    "NodeResult",
    "RunResult",
    "SkillInfo",
    "StepInfo",
    "ValidationProblem",
    "ValidationResult",
    "Workflow",
    "build_context_tools",
    "check_counts",
    "check_workflow",
    "execute_workflow",
    "load_workflow",
    "quote_data",
    "render_mermaid",
    "resolve_input",
]  # fmt: skip
