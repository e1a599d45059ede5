"""The schema of the memory document, which stores hashes, ids, counts and timestamps, and never log text.

Every later release must read it, so stored names and `Literal` values never change. A field's alias is its stored name.
"""

from datetime import date, datetime, timedelta
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from triage.domain.tickets import Severity, TicketState

FORMAT = 3
MAX_IGNORE_PERIOD = timedelta(days=3650)  # the period stored for a permanent `/sweny ignore`
_RETENTION = timedelta(days=90)
_SHORT_RETENTION = timedelta(days=8)

Stage = Literal[
    "open",  # no fix is planned
    "fix_owed",  # a fix is pending
    "fix_failed",  # the failure is not yet reported on the ticket
    "given_up",
    "pushed",  # the push was started, and the branch has no PR
    "in_review",
    "declined",  # a user closed the PR without merging it
    "merged",
    "confirmed",
    "unconfirmed",  # no sweep saw the error again, but the evidence does not show that it stopped
    "back",  # the error recurred after its fix
]
# "silenced": a critical error was matched to a ticket that a user had dismissed.
# "old_release": a release that predates the fix still fails a week after it.
NotificationKind = Literal["old_release", "issue", "issue_state", "pr", "confirmed", "silenced"]
CommandVerb = Literal["fix", "investigate", "ignore", "mistyped"]
# Why a command is not executed. Its verb is then "mistyped".
Rejection = Literal["syntax", "edited", "after_log", "rate_limit"]
# "taken": a `/sweny fix` that has been applied to the case.
CommandState = Literal["new", "taken", "answered"]
# The state of a `/sweny fix`'s guidance. "sent": a prompt contained it. "unusable": it cannot revise the open PR.
GuidanceState = Literal["none", "pending", "sent", "edited", "unusable"]
DeferReason = Literal[
    "queued", "backlog", "backing_off", "claimed", "outage", "unfinished", "reopening", "variant_limit"
]


class StoredModel(BaseModel):
    # Aliases are declared in `Annotated`, so that type checkers expect the Python names in constructors.
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class PendingNotification(StoredModel):
    """A message that not every notifier has delivered."""

    since: AwareDatetime
    delivered_to: Annotated[list[str], Field(alias="told")] = []  # the notifiers that have delivered it
    attempts: Annotated[int, Field(alias="tries")] = 0
    next_try: AwareDatetime | None = None


class ReviewProgress(StoredModel):
    """The state of the tasks on an open PR. Requests and replies are stored on the PR itself."""

    idle_state_hash: Annotated[str, Field(alias="at_rest")] = ""  # the PR's state hash when it last had no pending task
    task: str = ""  # the key of the last leased task
    attempts: int = 0
    transient_failures: Annotated[int, Field(alias="setbacks")] = 0
    next_try: AwareDatetime | None = None  # the end of the lease or of the backoff delay
    rechecks: int = 0
    rechecked_at: AwareDatetime | None = None
    conditions_hash: Annotated[str, Field(alias="conditions")] = ""  # a hash of the inputs of the last recheck
    fixed_by: str = ""  # the base branch commit that made the PR obsolete, until the PR is closed


class Fix(StoredModel):
    """One fix for a ticket, from its first attempt to its deployment."""

    is_requested: Annotated[bool, Field(alias="asked")] = False  # a user requested it, so a closed PR does not block it
    replaces: str = ""  # the id of that closed PR
    ticket_requests: list[str] = []  # the ids of ticket comments that request a revision of the open PR
    attempts: int = 0  # paid attempts only
    transient_failures: Annotated[int, Field(alias="setbacks")] = 0  # service failures, which cost nothing
    next_try: AwareDatetime | None = None  # the end of the lease or of the backoff delay
    proof: Literal["proven", "unverified", "failed"] | None = None
    branch: str = ""  # empty for a user's fix
    tree: str = ""  # the hash of the pushed git tree, until its PR is open
    base: str = ""
    draft: bool = False
    pull_request_id: Annotated[str, Field(alias="pull")] = ""
    pull_request_url: Annotated[str, Field(alias="pull_url")] = ""
    review_progress: Annotated[ReviewProgress, Field(alias="watch")] = ReviewProgress()
    merged_at: AwareDatetime | None = None
    commit: str = ""  # the merge commit
    deployed_at: AwareDatetime | None = None
    release: str = ""  # the commit that was deployed

    @property
    def name(self) -> str:
        """An identifier that distinguishes a merged fix from the ticket's other fixes."""
        return self.pull_request_id or str(self.merged_at)


class Case(StoredModel):
    """A ticket's progress towards a confirmed fix. A ticket that is known only from its markers has no case."""

    stage: Stage = "open"  # only `cases/transitions.py` changes it
    entered_at: Annotated[dict[Stage, AwareDatetime], Field(alias="reached")] = {}  # when each stage was last entered
    fix: Fix = Fix()
    failed_fixes: int = 0  # merged fixes after which the error recurred
    pending_notifications: Annotated[dict[NotificationKind, PendingNotification], Field(alias="untold")] = {}
    service: str = ""  # a hash of the service name, if it is in the service map; routes notifications
    first_event: AwareDatetime | None = None
    last_event: AwareDatetime | None = None
    # The last event count before a fix and the start of its interval, which give the baseline rate.
    baseline_count: Annotated[int, Field(alias="counted")] = 0
    baseline_start: Annotated[AwareDatetime | None, Field(alias="counted_from")] = None
    filed_by: list[str] = []  # the checkpoint keys of the job that filed the ticket
    # the keys of the checkpoints whose sources contain this error
    checkpoint_keys: Annotated[list[str], Field(alias="readings")] = []
    services_by_filter: dict[str, list[str]] = {}  # a hash of filters that showed the error -> its service ids
    checked_closing: AwareDatetime | None = None  # the last `closed_at` that was checked for a fix commit
    forwarded_requests: list[str] = []  # the ids of `fix.ticket_requests`, until each has a reply on the PR or ticket

    @property
    def dropped_requests(self) -> list[str]:
        """The `forwarded_requests` that no PR will answer."""
        return [comment_id for comment_id in self.forwarded_requests if comment_id not in self.fix.ticket_requests]

    @property
    def closed_pr(self) -> str:
        """The id of the PR that a user closed, until another fix is pushed. Empty if there is none."""
        return self.fix.pull_request_id if self.stage == "declined" else self.fix.replaces


class StoredCommand(StoredModel):
    """A `/sweny` command. It is retained after its reply, so that a slower run cannot process it again."""

    verb: CommandVerb
    written_at: AwareDatetime
    # the PR that it was written on; empty for the ticket itself
    pull_request_id: Annotated[str, Field(alias="pull")] = ""
    state: CommandState = "new"
    has_wait_reply: Annotated[bool, Field(alias="told_to_wait")] = False
    rejection: Rejection = "syntax"  # of a "mistyped" command
    guidance_state: GuidanceState = "none"
    revises: bool = False  # it requests a revision of an open PR
    attempts: int = 0  # paid investigations
    next_try: AwareDatetime | None = None


class IndexedTicket(StoredModel):
    """A ticket that markers, verdicts or commands point to."""

    url: str = ""
    state: TicketState | Literal["deleted"] = "open"
    closed_at: AwareDatetime | None = None
    is_duplicate: bool = False  # it was closed as a duplicate
    duplicate_of: str = ""  # the id of the original; empty if the tracker does not identify a readable one
    locked: bool = False
    incident: bool = False
    severity: Severity | None = None
    filed_at: AwareDatetime | None = None  # set only if sweny filed it
    linked_at: Annotated[dict[str, AwareDatetime], Field(alias="tied")] = {}  # key -> the time of its latest marker
    unlinked_at: Annotated[dict[str, AwareDatetime], Field(alias="untied")] = {}
    plus_ones: list[AwareDatetime] = []  # the latest two
    # The last event and the event count at the last report, or at the last sweep if timestamps are unreliable.
    seen_until: AwareDatetime | None = None
    seen_count: int | None = None
    case: Case | None = None
    commands: dict[str, StoredCommand] = {}  # by the key of the reply's marker
    # the time of the latest command
    last_command_at: Annotated[AwareDatetime | None, Field(alias="directed_at")] = None
    ignored_until: AwareDatetime | None = None
    # the time of the latest team comment
    last_team_comment_at: Annotated[AwareDatetime | None, Field(alias="team_wrote_at")] = None

    def drop_answered_commands(self, before: datetime) -> None:
        for key, command in list(self.commands.items()):
            if command.state == "answered" and command.written_at < before:
                del self.commands[key]

    @property
    def keys(self) -> set[str]:
        return {key for key in self.linked_at if self.has_key(key)}

    def has_key(self, key: str) -> bool:
        if key not in self.linked_at:
            return False
        return key not in self.unlinked_at or self.unlinked_at[key] < self.linked_at[key]

    @property
    def last_reported_at(self) -> datetime | None:
        """The time at which the error's events were last reported on the ticket."""
        return max(filter(None, (self.filed_at, *self.plus_ones)), default=None)


class PendingFiling(StoredModel):
    """The case of a ticket that is about to be created. It is saved first, so that it survives a killed run."""

    since: AwareDatetime
    severity: Severity | None = None
    case: Case


class FixLimits(StoredModel):
    """The settings of the last sweep that had a pending fix. `sweny report` and `sweny why` may run with others."""

    writes_fixes: bool
    max_open_prs: int
    max_daily_cost_usd: float


class TrackerIndex(StoredModel):
    cursor: AwareDatetime | None = None
    tickets: dict[str, IndexedTicket] = {}
    matches: dict[str, str] = {}  # key -> ticket, for matches that no marker records yet
    filings: dict[str, PendingFiling] = {}  # by the ticket's first key
    unsaved: list[str] = []  # new tickets that have no case, since the run that filed them could not save
    upgraded: bool = False  # it was migrated from format 1, and a full listing of the tracker is pending
    upgraded_at: AwareDatetime | None = None  # the time of that listing
    rules_version: int = 0  # the `RULES_VERSION` with which all tickets' samples were last parsed
    duplicates_resolved: bool = False  # False if a release that did not record `duplicate_of` listed the tickets
    fix_limits: FixLimits | None = None
    blocking_prs: list[str] = []  # the open bot PRs that the code host listed, if they blocked the last fix attempt
    # bot PRs that predate this memory have cases
    pull_requests_adopted: Annotated[bool, Field(alias="pulls_adopted")] = False


class InvestigationAttempts(StoredModel):
    count: int
    last_attempt_at: Annotated[AwareDatetime, Field(alias="last")]
    # attempts that produced no finding; excludes failed ticket writes
    no_finding_count: Annotated[int, Field(alias="unanswered")] = 0


class BaselineRate(StoredModel):
    per_hour: int
    since: AwareDatetime
    provisional: bool = False  # from less than an hour of events


class KeyLock(StoredModel):
    nonce: str
    expires: AwareDatetime


class DeferredGroup(StoredModel):
    """An error that has neither a ticket nor a verdict yet."""

    reason: Annotated[DeferReason, Field(alias="why")]
    events_from: AwareDatetime  # the lookback window extends to this time
    event_at: AwareDatetime | None = None  # the time of one event, to find it again behind a burst


class SourceCheckpoint(StoredModel):
    """The read position of one source with one set of filters."""

    source: str = ""  # a hash of its name, by which new filters find the checkpoints of the previous ones
    scope_hash: str = ""  # of the source, focus and environment; empty if the filters are unknown
    service_hashes: list[str] = []  # one for each glob of the service filter; empty for all services
    since: AwareDatetime | None = None  # nothing before this was read, or an interval that ends here expired unread
    until: AwareDatetime | None = None  # the checkpoint: every event from `since` to here was fetched or counted
    unread: list[tuple[AwareDatetime, AwareDatetime]] = []  # sorted intervals; the first starts at `until`
    previous_reads: list[tuple[AwareDatetime, AwareDatetime]] = []  # intervals that were read before one expired
    scanned_until: AwareDatetime | None = None  # the end of the last read, set only while `unread` is not empty
    full_scan_at: Annotated[AwareDatetime | None, Field(alias="whole_at")] = None  # the end of the last full scan
    resumable: bool = False
    is_truncated: bool = False  # the last query of the whole time range exceeded the source's limits
    rescanned_at: AwareDatetime | None = None  # the last read that required the whole time range, for late logs
    # the last full scan returned no logs, or only files that no longer change
    has_no_data: Annotated[bool, Field(alias="blind")] = False
    content_hash: str = ""  # of the log files
    content_changed_at: AwareDatetime | None = None  # the first read that had this hash
    deferred_groups: Annotated[dict[str, DeferredGroup], Field(alias="waiting")] = {}  # by fingerprint


class KnownVariants(StoredModel):
    """The variants that an error had when it was investigated."""

    since: AwareDatetime
    keys: list[str] = []  # shortened
    # the event count of the most frequent investigated variant
    max_event_count: Annotated[int, Field(alias="most")] = 0


class MemoryDocument(StoredModel):
    format: int = FORMAT
    indexes: dict[str, TrackerIndex] = {}  # by the tracker's destination
    low_verdicts: Annotated[dict[str, AwareDatetime], Field(alias="low")] = {}  # key -> when it was judged low
    attempts: dict[str, InvestigationAttempts] = {}  # investigations that led to no ticket or verdict
    swept: list[str] = []  # a hash for each source and filter that has had its first sweep
    checkpoints: Annotated[dict[str, SourceCheckpoint], Field(alias="readings")] = {}  # by the same hash
    backlog: dict[str, AwareDatetime | None] = {}  # key -> when it was last investigated
    # a noise group's key -> the end of the last hour whose messages it covers
    noise_groups: Annotated[dict[str, AwareDatetime], Field(alias="junk")] = {}
    # shortened keys, by the day of their event
    noise_members: Annotated[dict[date, list[str]], Field(alias="junk_members")] = {}
    variants: dict[str, KnownVariants] = {}  # by the error's key
    # a ticket or low key -> its variants that were investigated
    variant_investigations: Annotated[dict[str, dict[str, AwareDatetime]], Field(alias="looks")] = {}
    rates: dict[str, BaselineRate] = {}
    spending: dict[date, float] = {}
    # a failure's or notice's hash -> the time of its last notification
    notified_at: Annotated[dict[str, AwareDatetime], Field(alias="told")] = {}
    locks: Annotated[dict[str, KeyLock], Field(alias="claims")] = {}

    def prune(self, timestamp: datetime) -> None:
        cutoff = timestamp - _RETENTION
        short_cutoff = timestamp - _SHORT_RETENTION
        self.low_verdicts = {key: recorded_at for key, recorded_at in self.low_verdicts.items() if recorded_at > cutoff}
        self.attempts = {
            key: attempt_record
            for key, attempt_record in self.attempts.items()
            if attempt_record.last_attempt_at > cutoff
        }
        self.backlog = {
            key: recorded_at for key, recorded_at in self.backlog.items() if recorded_at is None or recorded_at > cutoff
        }
        self.noise_groups = {key: recorded_at for key, recorded_at in self.noise_groups.items() if recorded_at > cutoff}
        self.noise_members = {day: keys for day, keys in self.noise_members.items() if day > short_cutoff.date()}
        self.variant_investigations = {
            owner: investigations
            for owner, investigations in self.variant_investigations.items()
            if max(investigations.values()) > short_cutoff
        }
        self.rates = {key: rate for key, rate in self.rates.items() if rate.since > cutoff}
        self.spending = {day: spent for day, spent in self.spending.items() if day > cutoff.date()}
        self.notified_at = {key: recorded_at for key, recorded_at in self.notified_at.items() if recorded_at > cutoff}
        self.locks = {key: claim for key, claim in self.locks.items() if claim.expires > timestamp}
        for index in self.indexes.values():
            index.filings = {key: filing for key, filing in index.filings.items() if filing.since > short_cutoff}
            for indexed_ticket in index.tickets.values():
                indexed_ticket.drop_answered_commands(short_cutoff)
        self._prune_variants(cutoff)

    def _prune_variants(self, cutoff: datetime) -> None:
        """Remove variants older than `cutoff`, unless their error has a ticket or a low verdict."""
        expired_keys = {
            key for key, known_variants in self.variants.items() if known_variants.since < cutoff
        } - self.low_verdicts.keys()
        if not expired_keys:
            return
        for index in self.indexes.values():
            expired_keys.difference_update(
                index.matches, *(indexed_ticket.linked_at for indexed_ticket in index.tickets.values())
            )
        self.variants = {
            key: known_variants for key, known_variants in self.variants.items() if key not in expired_keys
        }
