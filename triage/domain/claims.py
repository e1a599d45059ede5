"""The result of a claim function whose evidence does not support its claim. docs/claims.md lists the functions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InsufficientEvidence:
    reason: str  # a lowercase clause for users that names the missing evidence
