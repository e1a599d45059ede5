"""A repository with dated commits, its code host, and error groups parsed from log text."""

import re
from contextlib import closing
from datetime import timedelta
from functools import cached_property

from tests.fakes.github import FakeGitHub
from tests.fakes.gitserver import GitServer
from tests.support import commit_files, run_git
from tests.trackers.support import connect, connect_local
from triage.domain.clock import Deadline, now, to_iso
from triage.domain.events import Query
from triage.evidence import CodeIndex, build_bundle
from triage.git.repository import Checkout, Mirror
from triage.logs import scan_files
from triage.redact import Redactor

CART = '''"""Carts."""

from shop.rates import rate_for


def total(cart):
    rate = rate_for(cart["country"])
    return cart["net"] * rate
'''
RATES = 'RATES = {"DE": 1.19}\n\n\ndef rate_for(country):\n    return RATES.get(country, 1)\n'
BROKEN_RATES = RATES.replace(", 1)", ")")


def format_hours_ago(hours):
    return to_iso(now() - timedelta(hours=hours))


def make_traceback(*frames, error="TypeError: unsupported operand"):
    """Format a Python traceback. Each frame is (file, line, function) with optional source, outermost first."""
    lines = [f'  File "{f[0]}", line {f[1]}, in {f[2]}' + "".join(f"\n    {code}" for code in f[3:]) for f in frames]
    return "\n".join(["Request failed", "Traceback (most recent call last):", *lines, error])


CART_ERROR = make_traceback(("/srv/app/shop/cart.py", 8, "total"))


def get_section(bundle, title):
    """Return the text of the sections of `bundle` whose titles start with `title`."""
    return "\n".join(body for _, body in re.findall(rf"(?ms)^{title}[^\n]*:\n(`{{3,}})\n(.*?)\n\1$", bundle.text))


def list_locations(bundle):
    return [(location.path, location.line) for location in bundle.locations]


class EvidenceProject:
    def __init__(self, directory, stack):
        self.directory, self.enter = directory, stack.enter_context
        self.root = directory / "repo"
        self.service_map = ()
        self.source_maps = None
        self.redact = Redactor()
        self.host = connect_local(directory).code_host

    def commit(self, files, subject="Change", hours_ago=100):
        return commit_files(
            self.root,
            files,
            subject,
            GIT_COMMITTER_DATE=format_hours_ago(hours_ago),
            GIT_AUTHOR_DATE=format_hours_ago(hours_ago),
        )

    def create_buggy_shop(self):
        """Commit a shop whose cart fails because of a change to another file. Return the bug-introducing commit."""
        self.commit({"shop/cart.py": CART, "shop/rates.py": RATES}, "Open the shop", 900)
        bug_commit = self.commit({"shop/rates.py": BROKEN_RATES}, "Drop the default rate", 30)
        self.commit({"README.md": "# Shop\n"}, "Add a README", 20)
        return bug_commit

    @cached_property
    def github(self):
        """A fake GitHub with the commits made before the first access."""
        self.server = self.enter(GitServer(self.directory / "server", FakeGitHub.token))
        run_git(self.root, "push", "-q", "--tags", str(self.server.path), "main")
        fake = self.enter(FakeGitHub(self.server.path, server_url=self.server.url))
        self.host = connect(fake).code_host
        return fake

    def use_shallow_clone(self):
        source, self.root = self.github.git, self.directory / "job"
        run_git(self.directory, "clone", "-q", "--depth=1", source.as_uri(), "job")
        run_git(self.root, "remote", "set-url", "origin", self.server.remote)

    def make_code_index(self, timeout_seconds=60):
        checkout = Checkout.find(self.root, Deadline(timeout_seconds), self.redact) if self.root.exists() else None
        mirror = checkout and Mirror(checkout, self.host.get_git_credential(), Deadline(timeout_seconds), self.redact)
        mirror = mirror and self.enter(closing(mirror))
        return CodeIndex(checkout, mirror, self.host, self.service_map, self.redact, self.source_maps)

    def make_group(self, text, hours_ago=4, **fields):
        log = self.directory / "app.log"
        log.write_text(f"{format_hours_ago(hours_ago)} ERROR {text}\n")
        (group,) = scan_files([str(log)], Query(), self.redact).groups
        for name, value in fields.items():
            setattr(group, name, value)
        return group

    def make_bundle(self, text=CART_ERROR, depth="standard", **fields):
        return build_bundle(self.make_group(text, **fields), self.make_code_index(), depth)
