"""Test harness for a bot-authored PR in review on GitHub or GitLab, with helpers that script the model."""

import json
import shutil

from tests.e2e import app
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.model import call, submit
from tests.support import run_git

USERS_PATH = "shop/users.py"
DOCUMENTED_SOURCE = (
    'def display_name(user):\n    """Guests have no name."""\n    return user.get("name", "guest").title()\n'
)


class ReviewHarness:
    def __init__(self, e2e, advance_clock, host="github"):
        self.e2e, self.advance_clock, self.host = e2e, advance_clock, e2e.github
        if host == "gitlab":
            e2e.remove_fakes(e2e.github)
            self.host = e2e.add_fake(FakeGitLab(e2e.git.path))
            run_git(e2e.repo, "remote", "set-url", "origin", str(e2e.git.path))

    def open_pull_request(self, *args):
        self.e2e.log_bug()
        self.e2e.sweep_in_process(*args)
        return self.record_pull_request()

    def record_pull_request(self):
        (self.pull_request,) = self.host.pull_requests
        self.branch = self.pull_request["branch"]
        self.first_commit = self.host.get_branch_head(self.branch)
        self.e2e.model.turns.clear()
        return self

    def run_follow_up(self, *args, code=0, minutes=15):
        self.advance_clock(minutes=minutes)
        return self.e2e.sweep_in_process("--workflow", "follow-up", *args, code=code)

    def post_comment(self, text, author="person"):
        return self.host.add_pull_request_comment(self.pull_request, text, author=author)

    def stub_revision(self, files, reply="Done as asked.", **fields):
        """Script the model to write `files` and submit in every later `implement` step."""
        submission = submit(summary="Guests get a name.", reply=reply, **fields)
        edits = [call("write_file", path=path, content=text) for path, text in files.items()]
        self.e2e.script.implement = lambda turn: [submission] if turn.number > 1 else [*edits, submission]

    def delete_memory(self):
        self.e2e.run_remote_git("update-ref", "-d", "refs/sweny/memory")
        shutil.rmtree(self.e2e.repo / ".sweny", ignore_errors=True)

    @property
    def replies(self):
        comments = [*self.host.get_pull_request_comments(self.pull_request), *self.host.inline_comments]
        return [
            comment["body"]
            for comment in sorted(comments, key=lambda comment: comment["id"])
            if comment["author"] == "us"
        ]

    @property
    def commit_subjects(self):
        """The subjects of the commits added since the PR was opened."""
        log = self.e2e.run_remote_git(
            "log", "--first-parent", "--reverse", "--format=%s", f"{self.first_commit}..{self.branch}"
        )
        return log.splitlines()

    @property
    def model_input(self):
        return json.dumps([turn.body for turn in self.e2e.model.turns])

    def read_branch_file(self, path=USERS_PATH):
        return self.e2e.run_remote_git("show", f"{self.branch}:{path}") + "\n"


def build_conflicting_files(text="    # Names are stored in lower case.\n"):
    """Return base-branch files that change the buggy line without fixing the bug."""
    return {
        USERS_PATH: app.FILES[USERS_PATH]
        .replace("    return", f"{text}    return")
        .replace(".title()", ".strip().title()")
    }
