"""Parses version ranges in the notations of pip, Poetry, npm and RubyGems."""

import re
from dataclasses import dataclass

type Version = tuple[int, ...]

# An image's tag such as 3.12 is the newest 3.12.x, so a candidate's omitted components compare as this value.
NEWEST = 10**6
_COMPONENT_COUNT = 3
# Matches: ">= 3.9", "^20.1.0", "3.12.*" and "v22", with any suffix such as "rc1" or "-dev"
_COMPARISON = re.compile(r"([<>=!~^]*) *v?(\d{1,5}(?:\.\d{1,5}){0,2})(?!\d)[\w.*+-]*[ ,]*", re.ASCII)
_HYPHEN_RANGE = re.compile(r"^(\S+) +- +")


@dataclass(frozen=True)
class Comparison:
    operator: str
    version: Version

    def accepts(self, candidate: Version) -> bool:
        newest = _pad(candidate, NEWEST)
        bound = _pad(self.version, 0)
        has_prefix = newest[: len(self.version)] == self.version
        # For npm, "<=20" includes 20.1. For pip, "<=3.12" excludes 3.12.1.
        is_equal = has_prefix if len(self.version) == 1 else newest == bound
        match self.operator:
            case ">=":
                return newest >= bound
            case ">":
                return newest > bound and not is_equal
            case "<":
                return newest < bound
            case "<=":
                return newest < bound or is_equal
            case "!=":
                return not has_prefix
            case "^":
                fixed = self.version[:1]
            case "~":
                fixed = self.version[:2]
            case "~=" | "~>":
                fixed = self.version[:-1] or self.version
            case _:
                return has_prefix
        return newest >= bound and newest[: len(fixed)] == fixed


@dataclass(frozen=True)
class VersionRange:
    alternatives: tuple[tuple[Comparison, ...], ...]

    def accepts(self, candidate: Version) -> bool:
        return any(
            all(comparison.accepts(candidate) for comparison in comparisons) for comparisons in self.alternatives
        )

    def list_named_versions(self) -> list[Version]:
        """Return the exact versions and the inclusive lower bounds, which can be assumed to exist."""
        comparisons = [comparison for alternative in self.alternatives for comparison in alternative]
        return [comparison.version for comparison in comparisons if comparison.operator not in ("<", "<=", ">", "!=")]


def parse_range(text: str, precision: int = _COMPONENT_COUNT) -> VersionRange | None:
    """Return None if `text` is not a range. Versions are truncated to `precision` components."""
    alternatives = []
    for part in text.split("||"):
        remainder = _HYPHEN_RANGE.sub(r">=\1 <=", part.strip())
        comparisons = []
        while match := _COMPARISON.match(remainder):
            comparisons.append(Comparison(match[1], parse_version(match[2])[:precision]))
            remainder = remainder[match.end() :]
        if remainder or not comparisons:
            return None
        alternatives.append(tuple(comparisons))
    return VersionRange(tuple(alternatives))


def parse_version(text: str) -> Version:
    return tuple(map(int, text.split(".")))


def format_version(version: Version) -> str:
    return ".".join(str(component) for component in version if component != NEWEST)


def _pad(version: Version, fill_value: int) -> Version:
    return version + (fill_value,) * (_COMPONENT_COUNT - len(version))
