"""Compares an error's requests with the service's other traffic. Users are counted, never listed."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from triage.domain.error_details import ErrorDetails, LoggedRequest
from triage.domain.log_fields import RELEASE_FIELDS
from triage.domain.text import pluralize

MAX_DIFFERENCES = 4
MIN_OTHER_REQUESTS = 5  # the sample size needed for a meaningful baseline
MIN_FAILING_SHARE = 0.6  # of the failing requests must have the value
MIN_LIFT = 1.5  # the minimum ratio of the failing share to the baseline share
MAX_P_VALUE = 0.01  # a less significant difference is not reported

# Fields that differ because the request failed, or that identify the logging call site.
_EXCLUDED_FIELDS = re.compile(
    r"""(?ix) level | severity | status | duration | elapsed | latency | logger | caller | lineno | funcname
      | (?:^|[._]) (?: err|error|exception|exc|message|msg|event|stream|ok|outcome
                     | code|log|module|pathname|filename|file|line|function|func )
        (?:$|[._])
    """
)
# Reported if all failing requests share one value, regardless of the other requests.
_DIMENSION_FIELDS = {"release": (*RELEASE_FIELDS, "service_version"), "route": ("route", "http.route", "transaction")}


@dataclass(frozen=True)
class FieldDifference:
    """A field value that is significantly more frequent in the failing requests than in the others."""

    name: str
    value: str
    match_count: int  # failing requests with the value
    failing_count: int  # failing requests with the field
    baseline_share: float
    p_value: float  # the probability of this difference under the baseline share

    @property
    def description(self) -> str:
        others = f"{self.baseline_share:.0%}"
        if 0 < self.baseline_share < MAX_P_VALUE:
            others = "under 1%"
        return (
            f"{self.match_count} of {self.failing_count} have {self.name}={self.value}, "
            f"against {others} of other requests"
        )


def describe_affected_requests(details: ErrorDetails) -> list[str]:
    """Return short phrases, most significant first. They contain untrusted values from logs."""
    differences = _find_differences(details.failing_requests, details.other_requests)[:MAX_DIFFERENCES]
    phrases = [difference.description for difference in differences]
    if user_summary := _describe_user_count(details):
        phrases.append(user_summary)
    reported_fields = {difference.name for difference in differences}
    for dimension, names in _DIMENSION_FIELDS.items():
        if reported_fields.isdisjoint(names) and (value := _find_shared_value(details.failing_requests, names)):
            phrases.append(f"all {len(details.failing_requests)} that were looked at are on {dimension} {value}")
    return phrases


def _find_differences(failing: Sequence[LoggedRequest], others: Sequence[LoggedRequest]) -> list[FieldDifference]:
    names: set[str] = set()
    for request in failing:
        names.update(name for name in request.fields if not _EXCLUDED_FIELDS.search(name))
    differences = [
        _compare_field(name, _count_values(failing, name), _count_values(others, name)) for name in sorted(names)
    ]
    # report a value once if two fields have it, such as host and hostname
    by_value: dict[str, FieldDifference] = {}
    for difference in sorted(filter(None, differences), key=lambda difference: difference.p_value):
        by_value.setdefault(difference.value, difference)
    return list(by_value.values())


def _count_values(requests: Sequence[LoggedRequest], name: str) -> Counter[str]:
    return Counter(request.fields[name] for request in requests if name in request.fields)


def _compare_field(name: str, failing: Counter[str], others: Counter[str]) -> FieldDifference | None:
    ((value, count),) = failing.most_common(1)
    if count < 2 or count < MIN_FAILING_SHARE * failing.total() or others.total() < MIN_OTHER_REQUESTS:
        return None
    # smoothed, since the other requests are only a sample
    baseline_share = (others[value] + 1) / (others.total() + 2)
    p_value = _compute_binomial_tail(count, failing.total(), baseline_share)
    if p_value > MAX_P_VALUE or count / failing.total() < MIN_LIFT * baseline_share:
        return None
    return FieldDifference(name, value, count, failing.total(), others[value] / others.total(), p_value)


def _compute_binomial_tail(successes: int, trials: int, probability: float) -> float:
    return sum(
        math.comb(trials, success_count) * probability**success_count * (1 - probability) ** (trials - success_count)
        for success_count in range(successes, trials + 1)
    )


def _describe_user_count(details: ErrorDetails) -> str:
    if details.user_count:
        return pluralize(details.user_count, "user")
    user_keys = {request.user_key for request in details.failing_requests if request.user_key}
    if not user_keys:
        return ""
    return f"{pluralize(len(user_keys), 'user')} in {pluralize(len(details.failing_requests), 'failing request')}"


def _find_shared_value(failing: Sequence[LoggedRequest], names: Sequence[str]) -> str | None:
    """Return the value of the first field in `names` that is equal in all `failing` requests, or None."""
    for name in names:
        values = _count_values(failing, name)
        if len(values) == 1 and values.total() == len(failing) > 1:
            return next(iter(values))
    return None
