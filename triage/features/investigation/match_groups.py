"""Matches findings to groups by their text, when the model returned only the required fields and no fingerprints."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from triage.domain.events import Group
from triage.runtime.findings import ModelFinding

# The weight of a token that a finding shares with exactly one group.
_TITLE_WEIGHT = 1
_STACK_WEIGHT = 2
_FINGERPRINT_WEIGHT = 100
_MIN_SCORE = 2
_MIN_SCORE_RATIO = 2  # of the best score to the second best
_STOP_WORDS = {"and", "for", "from", "not", "the", "was", "when", "with"}


def fill_fingerprints(findings: Sequence[ModelFinding], groups: Sequence[Group]) -> None:
    """Set missing `fingerprints` where a finding and a group are each other's unambiguous best match.

    Any other finding fails validation, so the model is asked to correct it.
    """
    unmatched = [finding for finding in findings if not finding.fingerprints]
    if len(findings) == len(unmatched) == len(groups) == 1:
        findings[0].fingerprints = [groups[0].fingerprint]
        return
    assigned_fingerprints: set[str] = set()
    for finding in findings:
        assigned_fingerprints.update(finding.fingerprints)
    unique_weights = _get_unique_weights(groups)
    # a row for each finding, a column for each group
    scores = [_score_finding(finding, unique_weights) for finding in unmatched]
    for row, finding in enumerate(unmatched):
        column = _find_unambiguous_best(scores[row])
        if column is None or not assigned_fingerprints.isdisjoint(groups[column].keys):
            continue
        if _find_unambiguous_best([row_scores[column] for row_scores in scores]) == row:
            finding.fingerprints = [groups[column].fingerprint]


def _score_finding(finding: ModelFinding, unique_weights: Sequence[dict[str, int]]) -> list[int]:
    """Score the finding against each group."""
    finding_tokens = _tokenize(f"{finding.title} {finding.root_cause} {' '.join(finding.affected_services)}")
    scores = []
    for weights in unique_weights:
        scores.append(sum(weights.get(token, 0) for token in finding_tokens))
    return scores


def _find_unambiguous_best(scores: Sequence[int]) -> int | None:
    """Return the index of the best score, or None if it is too low or too close to the second best."""
    best, second, *_ = sorted([*scores, 0, 0], reverse=True)
    if best < _MIN_SCORE or best < _MIN_SCORE_RATIO * second:
        return None
    return scores.index(best)


def _get_unique_weights(groups: Sequence[Group]) -> list[dict[str, int]]:
    """Return, for each group, the weights of the tokens that occur in no other group."""
    group_weights = [_compute_token_weights(group) for group in groups]
    group_counts: Counter[str] = Counter()
    for weights in group_weights:
        group_counts.update(weights.keys())
    unique_weights = []
    for weights in group_weights:
        unique_weights.append({token: weight for token, weight in weights.items() if group_counts[token] == 1})
    return unique_weights


def _compute_token_weights(group: Group) -> dict[str, int]:
    weights = dict.fromkeys(_tokenize(f"{group.title} {group.service or ''}"), _TITLE_WEIGHT)
    if group.stack:
        if frame := group.stack.frame:
            weights |= dict.fromkeys(_tokenize(PurePosixPath(frame.file).stem), _TITLE_WEIGHT)
            weights |= dict.fromkeys(_tokenize(frame.function or ""), _STACK_WEIGHT)
        weights |= dict.fromkeys(_tokenize(group.stack.exception_type), _STACK_WEIGHT)
    return weights | dict.fromkeys(_tokenize(" ".join(group.keys)), _FINGERPRINT_WEIGHT)


def _tokenize(text: str) -> set[str]:
    return set(re.findall(r"\w{3,}", text.lower())) - _STOP_WORDS
