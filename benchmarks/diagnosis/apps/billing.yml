language: python
run: [python, traffic.py]
files:
  README.md: |
    # Billing

    Subscriptions, usage and invoices. Run the tests with `python3 -m unittest`.
  billing/__init__.py: ""
  settings.json: |
    {
      "retry_limit": 3,
      "page_size": 20,
      "grace_days": 14,
      "gateway_timeout_ms": 800,
      "pool_size": 4,
      "sender": "Billing team"
    }
  billing/config.py: |
    import json
    import os
    from pathlib import Path

    _VALUES = json.loads((Path(__file__).parent.parent / "settings.json").read_text())


    def setting(name):
        override = os.environ.get("BILLING_" + name.upper())
        if override is not None:
            return type(_VALUES[name])(override)
        return _VALUES[name]


    def describe():
        return ", ".join(f"{name}={setting(name)}" for name in sorted(_VALUES))
  billing/money.py: |
    from decimal import ROUND_HALF_UP, Decimal

    SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥"}
    EXCHANGE = {"USD": Decimal("1"), "EUR": Decimal("0.92"), "GBP": Decimal("0.79"), "JPY": Decimal("151")}


    def to_cents(amount):
        return int((amount * 100).quantize(Decimal("1"), ROUND_HALF_UP))


    def convert(amount, currency):
        return amount * EXCHANGE[currency]


    def format_money(cents, currency):
        whole, part = divmod(abs(cents), 100)
        sign = "-" if cents < 0 else ""
        return f"{sign}{SYMBOLS[currency]}{whole:,}.{part:02d}"


    def split_evenly(cents, parts):
        share, extra = divmod(cents, parts)
        return [share + (1 if index < extra else 0) for index in range(parts)]
  billing/plans.py: |
    from dataclasses import dataclass
    from decimal import Decimal


    @dataclass(frozen=True)
    class Plan:
        code: str
        monthly: Decimal
        included_calls: int
        per_extra_call: Decimal
        seats: int


    PLANS = [
        Plan("free", Decimal("0"), 100, Decimal("0"), 1),
        Plan("starter", Decimal("19"), 1000, Decimal("0.01"), 3),
        Plan("team", Decimal("79"), 10000, Decimal("0.008"), 15),
        Plan("legacy", Decimal("49"), 5000, Decimal("0.01"), 10),
    ]


    def find_plan(code):
        for plan in PLANS:
            if plan.code == code:
                return plan
        return None


    def upgrades_from(code):
        current = find_plan(code)
        return [plan.code for plan in PLANS if plan.monthly > current.monthly]
  billing/accounts.py: |
    from dataclasses import dataclass, field
    from datetime import datetime, timezone


    @dataclass
    class Account:
        id: int
        name: str
        plan_code: str
        currency: str
        country: str
        renews_at: datetime
        members: list = field(default_factory=list)
        card: dict | None = None


    _ACCOUNTS = {}


    def parse_time(text):
        moment = datetime.fromisoformat(text)
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=timezone.utc)
        return moment


    def register(form):
        account = Account(
            id=len(_ACCOUNTS) + 1,
            name=form["name"].strip(),
            plan_code=form["plan"],
            currency=form.get("currency", "USD").upper(),
            country=form["country"],
            renews_at=parse_time(form["renews_at"]),
            members=list(form.get("members", [])),
            card=form.get("card"),
        )
        _ACCOUNTS[account.id] = account
        return account


    def load_account(account_id):
        return _ACCOUNTS[account_id]


    def list_accounts(page, size):
        ordered = sorted(_ACCOUNTS.values(), key=lambda account: account.name)
        return ordered[page * size : (page + 1) * size]


    def display_name(account):
        return f"{account.name} (#{account.id})"
  billing/usage.py: |
    from collections import defaultdict

    _EVENTS = defaultdict(list)


    def record_usage(account_id, endpoint, calls):
        if calls <= 0:
            return
        _EVENTS[account_id].append({"endpoint": endpoint, "calls": calls})


    def total_calls(account_id):
        return sum(event["calls"] for event in _EVENTS[account_id])


    def busiest_endpoint(account_id):
        totals = defaultdict(int)
        for event in _EVENTS[account_id]:
            totals[event["endpoint"]] += event["calls"]
        return max(totals, key=totals.get, default=None)


    def reset_usage(account_id):
        _EVENTS.pop(account_id, None)
  billing/tax.py: |
    from decimal import Decimal

    VAT = {"DE": Decimal("0.19"), "FR": Decimal("0.20"), "GB": Decimal("0.20"), "JP": Decimal("0.10")}


    def tax_rate(country):
        return VAT.get(country, Decimal("0"))


    def tax_label(country):
        rate = tax_rate(country)
        return f"VAT {rate:.0%}" if rate else "No tax"
  billing/pool.py: |
    from billing.config import setting


    class PoolExhausted(Exception):
        pass


    class Pool:
        def __init__(self):
            self.in_use = 0

        def acquire(self):
            if self.in_use >= setting("pool_size"):
                raise PoolExhausted(f"all {self.in_use} connections are busy")
            self.in_use += 1

        def release(self):
            self.in_use = max(0, self.in_use - 1)


    connections = Pool()
  billing/gateway.py: |
    import logging

    from billing.config import setting
    from billing.pool import connections

    log = logging.getLogger(__name__)
    LATENCY_MS = {"visa": 120, "mastercard": 180, "amex": 640}


    def send_charge(card, cents):
        latency = LATENCY_MS[card["brand"]]
        if latency > setting("gateway_timeout_ms"):
            return "timeout"
        return "declined" if card.get("frozen") else "paid"


    def charge(account, cents):
        if cents == 0 or account.card is None:
            return "skipped"
        connections.acquire()
        try:
            for attempt in range(setting("retry_limit")):
                outcome = send_charge(account.card, cents)
                if outcome != "timeout":
                    return outcome
            log.error("Gave up charging account %s after %d attempts", account.id, attempt + 1)
            return "failed"
        finally:
            connections.release()
  billing/invoices.py: |
    import logging
    from datetime import datetime, timedelta, timezone

    from billing.config import setting
    from billing.money import convert, format_money, split_evenly, to_cents
    from billing.plans import find_plan
    from billing.tax import tax_label, tax_rate
    from billing.usage import total_calls

    log = logging.getLogger(__name__)


    def overage(account, plan):
        extra = max(0, total_calls(account.id) - plan.included_calls)
        return extra * plan.per_extra_call


    def build_invoice(account):
        plan = find_plan(account.plan_code)
        net = convert(plan.monthly + overage(account, plan), account.currency)
        tax = net * tax_rate(account.country)
        lines = [
            {"label": f"{plan.code} plan", "cents": to_cents(net)},
            {"label": tax_label(account.country), "cents": to_cents(tax)},
        ]
        return {"account": account.id, "lines": lines, "total": sum(line["cents"] for line in lines)}


    def is_overdue(account):
        deadline = account.renews_at + timedelta(days=setting("grace_days"))
        return deadline < datetime.now(timezone.utc)


    def cost_per_member(account, invoice):
        shares = split_evenly(invoice["total"], max(1, len(account.members)))
        if sum(shares) != invoice["total"]:
            log.error("Shares of invoice for account %s do not add up: %d", account.id, sum(shares))
        return dict(zip(account.members, shares))


    def render_invoice(account, invoice):
        rows = [f"{line['label']:<20}{format_money(line['cents'], account.currency):>12}" for line in invoice["lines"]]
        rows.append(f"{'Total':<20}{format_money(invoice['total'], account.currency):>12}")
        return "\n".join(rows)
  billing/mail.py: |
    from billing.accounts import display_name
    from billing.config import setting

    TEMPLATES = {
        "receipt": "Hello {name}, thank you for your payment.\n{invoice}\n{sender}",
        "overdue": "Hello {name}, your invoice is overdue.\n{invoice}\n{sender}",
    }
    OUTBOX = []


    def send_mail(kind, account, invoice_text):
        values = {"name": display_name(account), "invoice": invoice_text, "sender": setting("sender")}
        OUTBOX.append(TEMPLATES[kind].format(**values))
        del OUTBOX[:-50]
  billing/api.py: |
    import json
    import logging

    from billing import accounts, gateway, invoices, mail, plans, usage
    from billing.config import setting

    log = logging.getLogger(__name__)


    def sign_up(body):
        return {"id": accounts.register(body).id}


    def report_usage(body):
        usage.record_usage(body["account"], body["endpoint"], int(body["calls"]))
        return {"ok": True}


    def show_account(body):
        account = accounts.load_account(body["account"])
        return {
            "name": accounts.display_name(account),
            "renews_at": account.renews_at.isoformat(),
            "busiest": usage.busiest_endpoint(account.id),
            "upgrades": plans.upgrades_from(account.plan_code),
        }


    def index(body):
        found = accounts.list_accounts(body.get("page", 0), setting("page_size"))
        return [account.name for account in found]


    def close_month(body):
        account = accounts.load_account(body["account"])
        invoice = invoices.build_invoice(account)
        outcome = gateway.charge(account, invoice["total"])
        kind = "overdue" if invoices.is_overdue(account) and outcome != "paid" else "receipt"
        mail.send_mail(kind, account, invoices.render_invoice(account, invoice))
        usage.reset_usage(account.id)
        return {"outcome": outcome, "shares": invoices.cost_per_member(account, invoice)}


    ROUTES = {
        "/signup": sign_up,
        "/usage": report_usage,
        "/account": show_account,
        "/accounts": index,
        "/close": close_month,
    }


    def dispatch(path, body):
        try:
            response = json.dumps(ROUTES[path](body))
        except Exception:
            log.exception("Unhandled error on %s", path)
            return 500, ""
        log.info("%s 200 %d bytes", path, len(response))
        return 200, response
  tests/__init__.py: ""
  tests/test_money.py: |
    import unittest

    from billing.money import format_money


    class MoneyTest(unittest.TestCase):
        def test_format(self):
            self.assertEqual(format_money(123456, "USD"), "$1,234.56")
  traffic.py: |
    import logging
    import random
    import sys
    import time

    from billing.api import dispatch

    logging.Formatter.converter = staticmethod(lambda seconds: time.gmtime(seconds - 4 * 3600))
    logging.basicConfig(stream=sys.stdout, level="INFO", format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    pick = random.Random(7).choice
    for number in range(1, 61):
        brand = pick(["visa", "visa", "mastercard", "amex", None])
        dispatch("/signup", dict(
            name=f"Company {number}", plan=pick(["free", "starter", "team", "team", "legacy"]),
            currency=pick(["USD", "USD", "EUR", "gbp", "JPY"]), country=pick(["US", "DE", "FR", "GB", "JP"]),
            renews_at=pick(["2024-05-01T00:00:00+00:00", "2099-01-01T00:00:00+02:00", "2099-03-01"]),
            members=[f"m{n}" for n in range(pick([0, 1, 3, 7]))], card=brand and dict(brand=brand, frozen=number % 7 == 0),
        ))
        for _ in range(pick([0, 1, 3])):
            dispatch("/usage", dict(account=number, endpoint=pick(["search", "export"]), calls=pick(["40", "9000"])))
        for path in ("/account", "/accounts", "/close"):
            dispatch(path, dict(account=number))
unrelated:
  - subject: Accept Canadian dollars
    edit:
      billing/money.py: |
        +SYMBOLS["CAD"] = "CA$"
        +EXCHANGE["CAD"] = Decimal("1.36")
        +
        +
        =def to_cents(amount):
  - subject: Add an enterprise plan
    edit:
      billing/plans.py: |
        =    Plan("team", Decimal("79"), 10000, Decimal("0.008"), 15),
        +    Plan("enterprise", Decimal("499"), 250000, Decimal("0.004"), 200),
  - subject: Log each invoice that is built
    edit:
      billing/invoices.py: |
        =def build_invoice(account):
        +    log.debug("Building the invoice of account %s", account.id)
  - subject: Show more accounts on a page
    edit:
      settings.json: |
        -  "page_size": 20,
        +  "page_size": 50,
  - subject: Add a health route
    edit:
      billing/api.py: |
        +def health(body):
        +    return {"status": "up"}
        +
        +
        =def sign_up(body):
        @@
        =    "/signup": sign_up,
        +    "/health": health,
  - subject: Show the country on the account page
    edit:
      billing/api.py: |
        =        "name": accounts.display_name(account),
        +        "country": account.country,
  - subject: Collapse spaces in account names
    edit:
      billing/accounts.py: |
        -        name=form["name"].strip(),
        +        name=" ".join(form["name"].split()),
  - subject: Explain the invoices module
    edit:
      billing/invoices.py: |
        +"""Builds invoices.
        +
        +Amounts are decimals until they become lines, and whole cents from then on.
        +Tax is worked out on the converted amount.
        +"""
        +
        =import logging
  - subject: Support Discover cards
    edit:
      billing/gateway.py: |
        =LATENCY_MS = {"visa": 120, "mastercard": 180, "amex": 640}
        +LATENCY_MS["discover"] = 200
  - subject: Keep a longer outbox
    edit:
      billing/mail.py: |
        -    del OUTBOX[:-50]
        +    del OUTBOX[:-200]
  - subject: Never bill more than a million extra calls
    edit:
      billing/invoices.py: |
        -    return extra * plan.per_extra_call
        +    return min(extra, 1_000_000) * plan.per_extra_call
  - subject: Reword the label for untaxed invoices
    edit:
      billing/tax.py: |
        -    return f"VAT {rate:.0%}" if rate else "No tax"
        +    return f"VAT {rate:.0%}" if rate else "Tax exempt"
  - subject: Test negative amounts
    edit:
      tests/test_money.py: |
        +    def test_refund(self):
        +        self.assertEqual(format_money(-50, "USD"), "-$0.50")
        +
        =    def test_format(self):
  - subject: Count the endpoints that an account uses
    edit:
      billing/usage.py: |
        +def endpoint_count(account_id):
        +    return len({event["endpoint"] for event in _EVENTS[account_id]})
        +
        +
        =def total_calls(account_id):
  - subject: Say where the settings are
    edit:
      README.md: |
        =Subscriptions, usage and invoices. Run the tests with `python3 -m unittest`.
        +Settings are in `settings.json`.
