"""The seeded month-long simulation that `test_month.py` runs.

truth.py       what really happened; it imports nothing from the product
scenario.py    the events of the month: errors, deployments, and what users do
sweeps.py      runs the product, with outages, kills and overlapping jobs
oracle.py      checks each new ticket, PR, comment and chat message
statements.py  the table of the product's wording
checks.py      the condition under which each statement is true
invariants.py  what must hold after each sweep, and at the end of the month
shortcuts.py   the substitutions that make a seed fast
"""
