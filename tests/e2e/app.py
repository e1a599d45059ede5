"""A small repository with a real bug and its stack trace, and generated traces for other errors."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

FILES = {
    ".gitignore": "__pycache__/\n",
    "shop/__init__.py": "",
    "shop/users.py": 'def display_name(user):\n    return user["name"].title()\n',
    "shop/web.py": (
        'from shop.users import display_name\n\n\ndef greet(user):\n    return f"Hello, {display_name(user)}"\n'
    ),
    "tests/__init__.py": "",
    "tests/test_web.py": (
        "import unittest\n\nfrom shop.web import greet\n\n\nclass GreetTest(unittest.TestCase):\n"
        '    def test_name(self):\n        self.assertEqual(greet({"name": "ada"}), "Hello, Ada")\n'
    ),
}
FIX = {"path": "shop/users.py", "old": 'user["name"]', "new": 'user.get("name", "guest")'}
TEST = {
    "path": "tests/test_guest.py",
    "content": (
        "import unittest\n\nfrom shop.web import greet\n\n\nclass GuestTest(unittest.TestCase):\n"
        '    def test_no_name(self):\n        self.assertEqual(greet({}), "Hello, Guest")\n'
    ),
}
TEST_COMMAND = "python3 -m unittest tests.test_guest"
FINDING = {
    "title": "Greeting a guest raises KeyError",
    "root_cause": "`display_name` assumes that every user has a name, and guests have none.",
    "severity": "high",
    "impact": "Guests get an error page.",
    "reproduction": "Call `greet({})`.",
    "fix_approach": "Fall back to a default name.",
    "fix_complexity": "simple",
    "evidence": [{"file": "shop/users.py", "line": 2, "note": "The unguarded lookup."}],
}


@cache
def capture_real_trace():
    """Run the faulty code and return its stack trace, with paths under /srv/app."""
    with TemporaryDirectory() as directory:
        for name, text in (FILES | {"main.py": "from shop.web import greet\n\ngreet({})\n"}).items():
            (Path(directory) / name).parent.mkdir(exist_ok=True)
            (Path(directory) / name).write_text(text)
        process = subprocess.run([sys.executable, "-B", "main.py"], cwd=directory, capture_output=True, text=True)
        return process.stderr.replace(str(Path(directory).resolve()), "/srv/app").strip()


def make_word(number):
    """Return a name for `number` that has no digits, so that normalization does not mask it as an id."""
    return "".join("bcdfghklmn"[int(digit)] + "aeiou"[int(digit) % 5] for digit in f"{number:03}")


def make_trace(function, kind="ValueError", message="bad value"):
    """Return a stack trace in code outside the repository, which gets a ticket but no fix."""
    return (
        "Traceback (most recent call last):\n"
        f'  File "/srv/app/jobs/{function}.py", line 12, in {function}\n    step()\n{kind}: {message}'
    )
