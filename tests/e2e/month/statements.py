"""Everything that the product may write in the simulation. This is the only module that knows its wording.

Each row is a pattern and its check, which receives the named groups. `None` marks text that asserts nothing about
production: headings, instructions, markers, and quotes from the scripted model. The first row that matches applies.
"""

import re

from tests.e2e import app
from tests.e2e.month import checks
from tests.e2e.month.scenario import USER_TICKET_TITLE

TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d"
NUMBER = r"[\d,]+"
SERVICE = r"[a-z]{12}"
TITLE = rf"(?:{USER_TICKET_TITLE}: )?{SERVICE}"
SEVERITY = r"(?P<severity>Critical|High|Medium|Low)"
FIX = r"(?P<fix>#\d+|the fix(?: `\w+`)?)"
LINK = r"\[`shop/users\.py:2`\]\(\S+#L2\)"
ERROR_TITLE = r"(?P<error_type>KeyError|ValueError|OperationalError) in \w+: (?:'name'|bad value)"
ACTIVITY = (
    rf"(?P<is_lower_bound>At least )?(?P<count>{NUMBER}) events?(?: \(a sample\))? (?:at|from) (?P<start>{TIME})"
    rf"(?: to (?P<end>{TIME}|\d\d:\d\d))? UTC"
    r"(?:; (?:(?P<direction>steady|rising|falling|ongoing)|(?P<is_new>just started)"
    r"|(?:last seen|once,|one burst,) (?P<age>\d+ (?:min|h|days)) ago))?\.(?: `[▁-█_]+`)?"
)
ABSENCE = (
    rf"none in (?P<duration>\d+ (?:hour|day))s? since (?:release `(?P<release>\w+)`, which has |{TIME} UTC, with )?"
    rf"{FIX}(?:(?: was)? merged)?"
)
LAST_EVENT = (
    r"(?P<is_reopened>, so this is reopened)?\."
    r"(?: No deployment or release shows that the failing code had that fix\.)?"
    rf" The last event was at (?P<last_event>{TIME}) UTC\."
)
MODEL_TEXTS = [value for name, value in app.FINDING.items() if name not in ("title", "severity", "evidence")]
MODEL_TEXTS += ["A wrong assumption.", "Guests get a default name.", "The unguarded lookup.", "Look into it."]
DAILY_CAP = (
    r"[Tt]oday's \$(?P<cap>\d+) cannot pay for another model request "
    r"\(\$(?P<spent>[\d.]+) is spent(?: or reserved)?\): "
    r"wait until \w+ \(UTC\), or raise `max-daily-cost-usd`\."
)

STATEMENTS = [
    # Structure, instructions and quotes
    (r"## (Summary|Root cause|Impact|Reproduction|Recommended fix|Evidence|Sample|Change|Proof)\n", None),
    (r"\*\*(Root cause|Root cause, on a second look|Recommended fix|Effort|Without the fix|With the fix):\*\*", None),
    (r"<!-- sweny[^\n]* -->|</?details>|<summary>The test runs</summary>|Recommendation\n|Problem\n|Warning\n", None),
    (r"To (direct sweny|try again), comment `/sweny fix[^\n]*|A fix starts from this record:", None),
    ("|".join(map(re.escape, MODEL_TEXTS)), None),
    (r"(?s)```\w+\n(?P<text>.*?)\n```", checks.check_excerpt),
    # Tickets and +1 comments
    (rf"`{ERROR_TITLE}`", checks.check_error_type),
    (rf"- \*\*Severity:\*\* (?P<severity>\w+) · \*\*Service:\*\* `(?P<service>{SERVICE})`", checks.check_subject),
    (r"- \*\*Seen:\*\*|\+1: seen in production\.", None),  # the activity follows
    (r"\+1: seen again since this was closed, so it is reopened\.", checks.check_reopened),
    (ACTIVITY, checks.check_activity),
    (
        r"(?:- \*\*Who is hit:\*\*|Who is hit:) "
        r"all (?P<count>\d+) that were looked at are on release (?P<version>[\w.]*\w)\.?",
        checks.check_version_count,
    ),
    (r"- \*\*Release:\*\* (?P<versions>`[^\n]*`)", checks.check_versions),
    (rf"- \*\*Where:\*\* {LINK}", checks.check_fixable),
    (rf"{LINK}:", None),  # the model's citation
    (r"No fix is attempted\. Its frames do not map to a file of this repository\.", checks.check_unfixable),
    # Pull requests
    (r"- `shop/users\.py`\n- `tests/test_guest\.py` \(new\)", checks.check_changed_files),
    (
        r"\*\*(?:Proven|Not proven)\.\*\* These runs were made by sweny itself, not by the model: "
        r"on `main` at (?P<commit>\w+), with no sandbox\.",
        checks.check_base_commit,
    ),
    (r"- Without the fix, `[^`]+` fails as production did, with `KeyError` in `display_name`\.", checks.check_fixable),
    (r"- With the fix, it passes\.|- The existing tests, `[^`]+`: 1 passed\.", checks.check_changed_files),
    (r"- A second model, shown only the error and the diff, had no objection\.", checks.check_reviewed),
    (r"- The test's input was \*\*seen\*\* in production: `GET /hello`\.", checks.check_fixable),
    (r"\*\*Proven\.\*\* Before it pushed this change, sweny saw its test fail [^.]*\.", checks.check_changed_files),
    (r"\*\*Proven\*\* again\. The test shows the error [^.]* breaks no test\.", checks.check_changed_files),
    (r"That run could not open the PR, so its log has the details\.", checks.check_earlier_failure),
    (r"> \*\*Draft\.\*\*|A draft\.|\*\*Not proven\.\*\*|This change is not proven\.", checks.check_earlier_failure),
    (r"The tests passed, but the review failed\.", checks.check_earlier_failure),
    (r"The proof could be completed now, and this is ready for review\.", checks.check_ready_for_review),
    (r"Fixes #(?P<number>\d+)", checks.check_ticket_number),
    # Verdicts
    (rf"The error has stopped: {ABSENCE}, where about (?P<expected>{NUMBER}) were expected\.", checks.check_stopped),
    (rf"Events that sweeps saw: {ABSENCE}\.", checks.check_not_confirmed),
    (rf"No events: {ABSENCE}[^\n]*confirm[^\n]*", checks.check_not_confirmed),
    (
        rf"Not confirmed: the source has no logs of the service {SERVICE} "
        rf"(?:in that period|after (?P<time>{TIME}) UTC)\.",
        checks.check_logging_gap,
    ),
    (rf"Not confirmed: the service {SERVICE} logged at only \d+% of its earlier rate\.", checks.check_logging_gap),
    (r"Not confirmed: with the current sources and filters, even the error's last [^.]*\.", checks.check_excluded),
    (r"Not confirmed: the error's old rate is not known\.", checks.check_memory_was_lost),
    (rf"Still happening in a release that has {FIX}{LAST_EVENT}", checks.check_recurred_with_fix),
    (
        rf"Still happening after the deployment of (?:`(?P<release>\w+)`, which has )?{FIX}{LAST_EVENT}",
        checks.check_recurred_with_fix,
    ),
    (rf"Still happening after the grace period of {FIX}{LAST_EVENT}", checks.check_recurred_late),
    (
        rf"Still happening over a week after the fix\. The last event, at (?P<last_event>{TIME}) UTC, "
        r"names the release `(?P<version>[\w.]+)`, which predates the fix\. Either that release [^\n]*",
        checks.check_old_release,
    ),
    (r"(?P<count>\d) merged fixes did not end this error, so no other is written\.", checks.check_failed_fixes),
    # Chat
    (rf"{SEVERITY}: (?P<service>{SERVICE})\n", checks.check_ticket_announcement),
    (rf"(?:{SEVERITY}: )?Reopened: {TITLE}\nIt was seen again\.", checks.check_reopening_announcement),
    (rf"Fix proposed: \[#(?P<number>\d+)\] {SERVICE}\n", checks.check_pull_request_announcement),
    (r"Proven: its test fails without it and passes with it\.", checks.check_changed_files),
    (rf"Fixed: {TITLE}\nThe error has stopped in production\.", checks.check_fix_announcement),
    (
        rf"(?:{SEVERITY}: )?Still happening: {TITLE}\nOver a week after the fix, events still name an old [^\n]*",
        checks.check_old_release_announcement,
    ),
    (rf"Spiking: {ERROR_TITLE}\nUp from (?P<old>{NUMBER}) to (?P<new>{NUMBER}) events an hour\.", checks.check_spike),
    (
        rf"Events in the source datadog from (?P<start>{TIME}):\d\d to (?P<end>{TIME}):\d\d UTC were never read "
        r"with the current filters[^\n]*",
        checks.check_never_read,
    ),
    (
        r"The error of #(?P<number>\d+) continues\. Waits for a maintainer: it was transferred[^\n]*",
        checks.check_transferred,
    ),
    (r"The filters excluded every event of the source datadog: [^\n]*", checks.check_empty_selection),
    (DAILY_CAP, checks.check_daily_cap),
    # Failures: each names the service that failed
    (r"[^\n]*Datadog denied access[^\n]*", checks.create_outage_check("datadog")),
    (r"[^\n]*GitHub denied access[^\n]*", checks.create_outage_check("github")),
    (r"[^\n]*origin refused the credential[^\n]*", checks.create_outage_check("git")),
    (r"[^\n]*(Overloaded|Anthropic)[^\n]*", checks.create_outage_check("model")),
    (r"The notifier slack failed\.[^\n]*", checks.create_outage_check("slack")),
]
