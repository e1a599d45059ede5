"""Issue trackers and code hosts."""

from triage.skills.base import Skill
from triage.skills.trackers import github, gitlab, jira, linear, local

SKILLS: tuple[Skill, ...] = (github.SKILL, gitlab.SKILL, linear.SKILL, jira.SKILL, local.SKILL)
