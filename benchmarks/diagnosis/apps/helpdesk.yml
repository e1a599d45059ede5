language: python
run: [python, traffic.py]
files:
  README.md: |
    # Helpdesk

    Turns mail into cases. Run the tests with `PYTHONPATH=src python3 -m unittest`.
  src/helpdesk/__init__.py: ""
  src/helpdesk/desk.toml: |
    [limits]
    body_chars = 2000
    report_rows = 5

    [teams]
    general = ["first", "second", "third"]
    payments = ["fourth", "fifth"]
    legal = ["counsel"]
  src/helpdesk/schema.sql: |
    create table cases (id integer primary key, subject text, owner text, priority text, opened text);
    create table replies (case_id integer, author text, minutes integer);
  src/helpdesk/utils.py: |
    import functools
    import tomllib
    from pathlib import Path


    def memoized(function):
        results = {}

        @functools.wraps(function)
        def wrapper(*args):
            key = repr(args)
            if key not in results:
                results[key] = function(*args)
            return results[key]

        return wrapper


    def resource(name):
        return Path(__file__).with_name(name).read_text()


    @memoized
    def load_config():
        return tomllib.loads(resource("desk.toml"))


    def clip(text, length):
        return text if len(text) <= length else text[: length - 3] + "..."
  src/helpdesk/models.py: |
    import enum
    from dataclasses import dataclass
    from datetime import datetime, timedelta


    class Priority(enum.Enum):
        NORMAL = "normal"
        URGENT = "urgent"
        CRITICAL = "critical"


    RESPONSE_TIME = {
        Priority.NORMAL: timedelta(hours=24),
        Priority.URGENT: timedelta(hours=2),
    }


    @dataclass
    class Case:
        subject: str
        body: str
        topic: str
        priority: Priority
        opened: datetime
        owner: str = ""
        id: int = 0

        @property
        def due(self):
            return self.opened + RESPONSE_TIME[self.priority]

        def summary(self):
            return {"id": self.id, "owner": self.owner, "due": self.due.isoformat()}
  src/helpdesk/intake.py: |
    from datetime import datetime

    from helpdesk.models import Case, Priority
    from helpdesk.utils import clip, load_config


    class MailReader:
        TOPICS = {"refund": "payments", "invoice": "payments", "contract": "legal"}

        def read(self, message):
            subject = message.get("subject", "").strip() or "(no subject)"
            body = clip(message["body"], load_config()["limits"]["body_chars"])
            words = set(f"{subject} {body}".lower().split())
            return Case(
                subject=subject,
                body=body,
                topic=self._topic(words),
                priority=self._priority(words),
                opened=datetime.fromisoformat(message["date"]),
            )

        def _topic(self, words):
            for word, topic in self.TOPICS.items():
                if word in words:
                    return topic
            return "general"

        def _priority(self, words):
            if "outage" in words:
                return Priority.URGENT
            return Priority.URGENT if "asap" in words else Priority.NORMAL
  src/helpdesk/routing.py: |
    from collections import Counter

    from helpdesk.utils import load_config


    class RoundRobin:
        def __init__(self):
            self._turns = Counter()

        def assign(self, case):
            people = load_config()["teams"][case.topic]
            case.owner = people[self._turns[case.topic] % len(people)]
            self._turns[case.topic] += 1
  src/helpdesk/store.py: |
    import sqlite3

    from helpdesk.utils import resource


    class Store:
        def __init__(self):
            self._db = sqlite3.connect(":memory:")
            self._db.executescript(resource("schema.sql"))

        def add_case(self, case):
            cursor = self._db.execute(
                "insert into cases (subject, owner, priority, opened) values (?, ?, ?, ?)",
                (case.subject, case.owner, case.priority.value, case.opened.isoformat()),
            )
            case.id = cursor.lastrowid

        def add_reply(self, case_id, author, minutes):
            self._db.execute("insert into replies (case_id, author, minutes) values (?, ?, ?)", (case_id, author, minutes))

        def effort_since(self, day, rows):
            return self._db.execute(
                "select owner, sum(minutes) from cases join replies on case_id = id "
                "where opened >= ? group by owner limit ?",
                (day, rows),
            ).fetchall()
  src/helpdesk/hooks.py: |
    import hashlib
    import json
    import logging

    logger = logging.getLogger(__name__)


    def partner_endpoint(payload, checksum):
        canonical = json.dumps(json.loads(payload), sort_keys=True).encode()
        return 204 if hashlib.sha256(canonical).hexdigest() == checksum else 401


    class Webhook:
        def __init__(self, name, transport=partner_endpoint):
            self.name = name
            self._transport = transport

        def encode(self, event):
            return json.dumps(event, sort_keys=True).encode()

        def deliver(self, event):
            payload = self.encode(event)
            status = self._transport(payload, hashlib.sha256(payload).hexdigest())
            if status >= 300:
                logger.error(
                    "Webhook %s was turned down with status %d",
                    self.name,
                    status,
                )
  src/helpdesk/desk.py: |
    import logging

    from helpdesk.hooks import Webhook
    from helpdesk.intake import MailReader
    from helpdesk.routing import RoundRobin
    from helpdesk.store import Store
    from helpdesk.utils import load_config

    logger = logging.getLogger(__name__)


    class Desk:
        def __init__(self):
            self.reader = MailReader()
            self.router = RoundRobin()
            self.store = Store()
            self.hooks = [Webhook("crm")]

        def on_mail(self, message):
            case = self.reader.read(message)
            self.router.assign(case)
            self.store.add_case(case)
            for hook in self.hooks:
                hook.deliver(case.summary())

        def on_reply(self, message):
            self.store.add_reply(message["case"], message["author"], message["minutes"])

        def on_report(self, message):
            rows = self.store.effort_since(message["since"], load_config()["limits"]["report_rows"])
            logger.info("Report has %d rows", len(rows))

        def consume(self, kind, message):
            try:
                getattr(self, f"on_{kind}")(message)
            except Exception:
                logger.exception("Could not process a %s message", kind)
            else:
                logger.info("Processed a %s message", kind)
  tests/__init__.py: ""
  tests/test_utils.py: |
    import unittest

    from helpdesk.utils import clip


    class ClipTest(unittest.TestCase):
        def test_long_text(self):
            self.assertEqual(clip("abcdefgh", 6), "abc...")
  traffic.py: |
    import json
    import logging
    import random
    import sys
    import time

    sys.path.insert(0, sys.path[0] + "/src")
    from helpdesk.desk import Desk


    class JsonLines(logging.Formatter):
        def format(self, record):
            stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created - 4 * 3600))
            entry = {"timestamp": stamp, "level": record.levelname, "message": record.getMessage()}
            return json.dumps(entry | ({"exc_info": self.formatException(record.exc_info)} if record.exc_info else {}))


    logging.basicConfig(stream=sys.stdout, level="INFO")
    logging.root.handlers[0].setFormatter(JsonLines())
    pick, desk = random.Random(7).choice, Desk()
    for number in range(1, 81):
        mail = dict(body=pick(["hello", "refund please", "contract question", "total outage", "help asap"]), date="2030-01-02")
        desk.consume("mail", mail | pick([{}, dict(subject="Hi"), dict(subject=" Question ")]))
        desk.consume("reply", dict(case=number, author="first", minutes=pick([3, 20])))
        if number % 10 == 0:
            desk.consume("report", dict(since="2030-01-01"))
unrelated:
  - subject: Keep more of long mails
    edit:
      src/helpdesk/desk.toml: |
        -body_chars = 2000
        +body_chars = 8000
  - subject: Welcome a new colleague
    edit:
      src/helpdesk/desk.toml: |
        -payments = ["fourth", "fifth"]
        +payments = ["fourth", "fifth", "sixth"]
  - subject: Index cases by owner
    edit:
      src/helpdesk/schema.sql: |
        =create table cases (id integer primary key, subject text, owner text, priority text, opened text);
        +create index cases_by_owner on cases (owner);
  - subject: Answer ordinary cases sooner
    edit:
      src/helpdesk/models.py: |
        -    Priority.NORMAL: timedelta(hours=24),
        +    Priority.NORMAL: timedelta(hours=16),
  - subject: Tell partners the topic
    edit:
      src/helpdesk/models.py: |
        -        return {"id": self.id, "owner": self.owner, "due": self.due.isoformat()}
        +        return {"id": self.id, "owner": self.owner, "topic": self.topic, "due": self.due.isoformat()}
  - subject: Route chargebacks to payments
    edit:
      src/helpdesk/intake.py: |
        -    TOPICS = {"refund": "payments", "invoice": "payments", "contract": "legal"}
        +    TOPICS = {"refund": "payments", "invoice": "payments", "chargeback": "payments", "contract": "legal"}
  - subject: Ignore case in other alphabets too
    edit:
      src/helpdesk/intake.py: |
        -        words = set(f"{subject} {body}".lower().split())
        +        words = set(f"{subject} {body}".casefold().split())
  - subject: Keep an owner that is already set
    edit:
      src/helpdesk/routing.py: |
        =    def assign(self, case):
        +        if case.owner:
        +            return
  - subject: Count open cases
    edit:
      src/helpdesk/store.py: |
        +    def count_cases(self):
        +        return self._db.execute("select count(*) from cases").fetchone()[0]
        +
        =    def add_case(self, case):
  - subject: Trace deliveries
    edit:
      src/helpdesk/hooks.py: |
        =        payload = self.encode(event)
        +        logger.debug("Sending %d bytes to %s", len(payload), self.name)
  - subject: Also notify analytics
    edit:
      src/helpdesk/desk.py: |
        -        self.hooks = [Webhook("crm")]
        +        self.hooks = [Webhook("crm"), Webhook("analytics")]
  - subject: Answer pings
    edit:
      src/helpdesk/desk.py: |
        +    def on_ping(self, message):
        +        logger.debug("Ping")
        +
        =    def on_reply(self, message):
  - subject: Read resources as UTF-8
    edit:
      src/helpdesk/utils.py: |
        -    return Path(__file__).with_name(name).read_text()
        +    return Path(__file__).with_name(name).read_text(encoding="utf-8")
  - subject: Test short text
    edit:
      tests/test_utils.py: |
        +    def test_short_text(self):
        +        self.assertEqual(clip("abc", 6), "abc")
        +
        =    def test_long_text(self):
  - subject: Say where the rota is
    edit:
      README.md: |
        =Turns mail into cases. Run the tests with `PYTHONPATH=src python3 -m unittest`.
        +The rota is in `desk.toml`.
