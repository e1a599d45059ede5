"""Checks every ticket, PR, comment and chat message. Text that no pattern matches fails the test."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.e2e.month.statements import STATEMENTS
from tests.e2e.month.truth import SERVICES, Bug, Truth, find_service, get_now
from tests.fakes.github import FakeGitHub

_PATTERNS = [(re.compile(pattern), check) for pattern, check in STATEMENTS]


@dataclass
class Message:
    text: str
    truth: Truth
    github: FakeGitHub
    bug: Bug | None  # the subject of the message
    ticket: dict | None = None  # the ticket or PR that contains the message, or that it links to
    audience: list[str] | None = None  # the services of the team whose chat it is in


@dataclass(frozen=True)
class Statement:
    check: Callable
    values: dict  # the named groups of its pattern
    message: Message


class Oracle:
    def __init__(self, truth, github, jobs):
        self.truth = truth
        self.github = github
        self.jobs = jobs
        self.statements = []  # the statements that passed their checks
        self._checked_keys = set()

    def check_new_messages(self):
        """Check what was written since the last call, against the truth at the present time."""
        for key, message in self._list_messages():
            if key not in self._checked_keys:
                self._checked_keys.add(key)
                self._check_message(message)

    def list_messages_with(self, *checks, bug):
        return [item.message for item in self.statements if item.check in checks and item.message.bug is bug]

    def _list_messages(self):
        github = self.github
        for item in github.issues + github.pull_requests:
            if item["author"] == "us":
                yield (item["number"], item["body"]), self._create_message(item["body"], item["title"], ticket=item)
        for comment in github.comments:
            item = github.find_issue(comment["issue"]) or github.find_pull_request(comment["issue"])
            yield (comment["id"], comment["body"]), self._create_message(comment["body"], item["title"], ticket=item)
        for job in self.jobs:
            for index, payload in enumerate(job.chat.messages):
                for item_index, (text, links) in enumerate(_split_chat_items(payload)):
                    ticket = self._find_ticket(f"{links} {text}")
                    title = f"{text} {ticket['title'] if ticket else ''}"
                    message = self._create_message(text, title, ticket=ticket, audience=job.services)
                    yield (job.chat.url, index, item_index), message

    def _find_ticket(self, text):
        """Return the ticket or PR of the first number in `text`, if there is one."""
        match = re.search(r"#(\d+)", text)
        number = int(match[1]) if match else 0
        return (
            self.github.find_issue(number)
            or self.github.find_pull_request(number)
            or self.github.removed_issues.get(number)
        )

    def _create_message(self, text, title, **details):
        bug = self.truth.bugs[find_service(title)] if any(service in title for service in SERVICES) else None
        return Message(text, self.truth, self.github, bug, **details)

    def _check_message(self, message):
        remainder = message.text.strip()
        print(f"  Message about #{(message.ticket or {}).get('number')}: {remainder[:200]!r}")  # shown on failure
        while remainder:
            matches = ((pattern.match(remainder), check) for pattern, check in _PATTERNS)
            match, check = next((pair for pair in matches if pair[0]), (None, None))
            context = f"at {get_now():%Y-%m-%d %H:%M}, in this message:\n{message.text}"
            assert match, f"Unrecognized statement {remainder[:200]!r} {context}"
            if check:
                assert check(message, **match.groupdict()), f"False statement ({check.__name__}) {match[0]!r} {context}"
                self.statements.append(Statement(check, match.groupdict(), message))
            remainder = remainder[match.end() :].lstrip()


def _split_chat_items(payload):
    """Return the text and the links of each item of a Slack `payload`. The header must count those items."""
    header, *blocks = payload["blocks"]
    items = []
    for block in blocks:
        if block["type"] == "context":
            items[-1] = (items[-1][0], " ".join(element["text"] for element in block["elements"]))
        else:
            items.append((html.unescape(block["text"]["text"]), ""))
    counted_items = [text for text, _ in items if not text.startswith("Recommendation")]
    assert sum(map(int, re.findall(r"\d+", header["text"]["text"]))) == len(counted_items), payload
    return items
