"""The model agent: one loop, one toolbox and one budget, shared by all model providers."""

from triage.agent.budget import RunBudget
from triage.agent.model_services import create_agent, has_credential
from triage.agent.options import AGENT, MAX_COST, MAX_DAILY_COST, MODEL, OPTIONS
from triage.agent.transcript_file import TranscriptFile

__all__ = [
    "AGENT",
    "MAX_COST",
    "MAX_DAILY_COST",
    "MODEL",
    "OPTIONS",
    "RunBudget",
    "TranscriptFile",
    "create_agent",
    "has_credential",
]
