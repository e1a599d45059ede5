"""A monorepo, configured only by its CI file, gets two proven PRs that name the bug-introducing commits.

One service is in Python, and its tests need PostgreSQL. The other is bundled TypeScript in an npm workspace.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fakes.model import call, submit
from tests.fix.test_services import require_services
from tests.support import require_program, run_git

pytestmark = pytest.mark.slow

WORKFLOW = """\
name: CI
on: [push, pull_request]
jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - run: npx eslint .
  billing:
    runs-on: ubuntu-latest
    defaults:
      run:
        working-directory: services/billing
    services:
      postgres:
        image: postgres:16
        env: {POSTGRES_USER: billing, POSTGRES_PASSWORD: billing, POSTGRES_DB: billing_test}
        ports: ["5432:5432"]
        options: --health-cmd pg_isready --health-interval 10s
    env:
      DATABASE_URL: postgresql://billing:billing@localhost:5432/billing_test
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: psql "$DATABASE_URL" -f schema.sql
      - run: python -m unittest discover -s tests
  checkout:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: {node-version: 20}
      - run: npm install
      - run: npm run build --workspace checkout
      - run: npm test --workspace checkout
  deploy:
    needs: [billing, checkout]
    runs-on: ubuntu-latest
    steps:
      - run: ./deploy.sh ${{ secrets.DEPLOY_KEY }}
"""
INVOICES = """\
import os

from billing.postgres import query


def discount_of(customer):
    [[percent]] = query(os.environ["DATABASE_URL"], f"select discount from customers where id = {customer:d}")
    return int(percent or 0)
"""
BILLING_TEST = """\
import os
import unittest

from billing.invoices import discount_of
from billing.postgres import query


class Discounts(unittest.TestCase):
    def test_{name}(self):
        query(os.environ["DATABASE_URL"], "insert into customers values ({id}, {stored})")
        self.assertEqual(discount_of({id}), {expected})
"""
CART = """\
import { cents } from "money";

export interface Cart {
  total: number;
  coupon?: { off: number };
}

export function amountDue(cart: Cart): number {
  return cents(cart.total - (cart.coupon?.off ?? 0));
}
"""
CHECKOUT_TEST = """\
const assert = require("node:assert");
const {{ test }} = require("node:test");
const {{ amountDue }} = require("../dist/server.js");

test("{name}", () => assert.equal(amountDue({cart}), {expected}));
"""
BUNDLE = "esbuild src/server.ts --bundle --minify --sourcemap --platform=node --outfile=dist/server.js"
FILES = {
    ".github/workflows/ci.yml": WORKFLOW,
    ".gitignore": "node_modules/\ndist/\npackage-lock.json\n__pycache__/\n",
    "package.json": json.dumps({"private": True, "workspaces": ["packages/*", "services/checkout"]}),
    "packages/money/package.json": json.dumps({"name": "money", "version": "1.0.0", "main": "index.ts"}),
    "packages/money/index.ts": "export const cents = (amount: number): number => Math.round(amount * 100);\n",
    "services/checkout/package.json": json.dumps(
        {"name": "checkout", "scripts": {"build": BUNDLE, "test": "node --test"}, "dependencies": {"money": "1.0.0"}}
    ),
    "services/checkout/src/server.ts": 'export { amountDue } from "./cart";\n',
    "services/checkout/src/cart.ts": CART,
    "services/checkout/test/cart.test.js": CHECKOUT_TEST.format(
        name="a coupon", cart="{ total: 5, coupon: { off: 1 } }", expected=400
    ),
    "services/billing/requirements.txt": "",
    "services/billing/schema.sql": "create table customers (id int primary key, discount int);\n",
    "services/billing/billing/__init__.py": "",
    "services/billing/billing/postgres.py": Path(__file__).parents[1].joinpath("fix/postgres_client.py").read_text(),
    "services/billing/billing/invoices.py": INVOICES,
    "services/billing/tests/test_discounts.py": BILLING_TEST.format(name="loyal", id=1, stored=10, expected=10),
}
# The production database is unavailable, so the query is stubbed with the row that it returned.
BILLING_CRASH = "from billing import invoices as i; i.query = lambda *_: [[None]]; i.discount_of(7)"


def write_fix(turn):
    if "amountDue" in turn.prompt:
        source, old, new = "services/checkout/src/cart.ts", "cart.coupon!.off", "(cart.coupon?.off ?? 0)"
        test = "services/checkout/test/no-coupon.test.js"
        content = CHECKOUT_TEST.format(name="no coupon", cart="{ total: 5 }", expected=500)
        command = "cd services/checkout && node --test test/no-coupon.test.js"
    else:
        source, old, new = "services/billing/billing/invoices.py", "int(percent)", "int(percent or 0)"
        test = "services/billing/tests/test_new_customer.py"
        content = BILLING_TEST.format(name="new", id=7, stored="null", expected=0)
        command = "cd services/billing && python -m unittest tests/test_new_customer.py"
    return [
        call("edit_file", path=source, old=old, new=new),
        call("write_file", path=test, content=content),
        submit(summary="A missing value counts as zero.", test_files=[test], test_command=command),
    ]


def log_crash(e2e, service, command, env=None):
    """Run `command` in the directory of `service`, and log its stderr to Datadog."""
    directory = e2e.repo / "services" / service
    stderr = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True).stderr
    e2e.datadog.log("Request failed", service=service, stack=stderr.replace(str(e2e.repo), "/srv"), count=3)


def test_two_services_get_proven_prs_naming_bug_introducing_commits(e2e):
    for name in ("bwrap", "npm", "esbuild", "psql"):
        require_program(name)
    require_services("bubblewrap")
    del e2e.env["SWENY_SANDBOX"]
    run_git(e2e.repo, "rm", "-rq", ".")
    e2e.push(FILES, "Start billing and checkout")
    bug_commits = {
        "billing": e2e.push({"services/billing/billing/invoices.py": INVOICES.replace(" or 0", "")}, "Tidy up"),
        "checkout": e2e.push(
            {"services/checkout/src/cart.ts": CART.replace("(cart.coupon?.off ?? 0)", "cart.coupon!.off")}, "Simplify"
        ),
    }
    e2e.push({"README.md": "Two services.\n"}, "Add a README")

    for command in (["npm", "install", "--offline"], ["npm", "run", "build", "--workspace", "checkout"]):
        subprocess.run(command, cwd=e2e.repo, check=True, capture_output=True)
    log_crash(e2e, "billing", [sys.executable, "-Bc", BILLING_CRASH], {"DATABASE_URL": ""})
    log_crash(
        e2e, "checkout", ["node", "--enable-source-maps", "-e", "require('./dist/server').amountDue({ total: 5 })"]
    )

    e2e.script.judge = lambda text: {"fix_complexity": "simple", "fix_approach": "Treat a missing value as zero."}
    e2e.script.implement = write_fix
    shallow_clone = e2e.clone()
    for number in (1, 2):  # a sweep opens one PR
        run = e2e.sweep_in_process(cwd=shallow_clone)
        assert len(e2e.github.pull_requests) == number, run.err

    assert len(e2e.github.issues) == len(e2e.github.pull_requests) == 2
    for pull_request in e2e.github.pull_requests:
        changed_paths = e2e.run_remote_git("diff", "--name-only", "main", pull_request["branch"]).split()
        [service] = {path.split("/")[1] for path in changed_paths}
        assert len(changed_paths) == 2
        assert not pull_request["draft"], pull_request["body"]
        assert f"Introduced by {bug_commits.pop(service)}" in pull_request["body"]
