"""Runs the product's jobs, with outages, kills and overlaps, and bills the model's responses."""

import itertools
import threading
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from unittest.mock import patch

from tests.e2e.month.truth import SERVICES, find_service, get_now
from tests.e2e.scripted_model import ScriptedModel
from tests.fakes.chat import FakeSlack
from tests.fakes.datadog import parse_query
from tests.fakes.log_store import Log, from_micros
from tests.fakes.model import Stopped
from tests.fakes.server import Response
from triage.features.registry import TriageHost
from triage.memory.transaction import Memory
from triage.outputs.gate import Gate

FORBIDDEN = Response({"message": "Forbidden"}, 403)
OVERLOADED = Response({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, 529)
INPUT_PRICE_USD = 2  # per million tokens
OUTPUT_PRICE_USD = 50
OUTPUT_TOKENS = 8000  # of each response, so that its cost is near what the product reserves for it
# Where another job can start, and the highest call number at which it does.
OVERLAP_POINTS = [(Gate, "execute_requests", 1), (TriageHost, "run_node", 6), (Memory, "save", 4)]


@dataclass(frozen=True)
class Job:
    services: list[str]
    chat: FakeSlack


class Sweeps:
    def __init__(self, e2e, memory_ref, rng, truth, *, is_matrix):
        self.e2e = e2e
        self.rng = rng
        self.truth = truth
        self.jobs = [Job(SERVICES, e2e.slack)]
        if is_matrix:
            self.jobs = [Job(SERVICES[::2], e2e.slack), Job(SERVICES[1::2], e2e.enter(FakeSlack()))]
        self.fakes = {
            "github": [e2e.github],
            "git": [e2e.git, memory_ref],
            "slack": [job.chat for job in self.jobs],
            "datadog": [e2e.datadog],
            "model": [e2e.model],
        }
        self.runs = []  # of the latest sweep
        e2e.env |= {
            "SWENY_MEMORY": "git",
            "SWENY_TIME_RANGE": "6h",
            "SWENY_MAX_DAILY_COST_USD": str(truth.daily_cap_usd),
            "SWENY_MODEL_PRICE": f"{INPUT_PRICE_USD}/{OUTPUT_PRICE_USD}",
        }
        e2e.script.judge = self._judge_group
        e2e.script.review = self._review_fix
        e2e.model.script = lambda turn: Stopped(None, e2e.script(turn), min(turn.max_tokens, OUTPUT_TOKENS))

    def run_scheduled(self):
        """Run each job once, with no fault."""
        self._run_jobs(self.jobs, "no fault")

    def run_with_random_fault(self):
        faults = ["no fault", "kill", "kill", "overlap", "outage", "outage", "manual"]
        fault = self.rng.choice(faults + ["overlap"] * 3 * (len(self.jobs) - 1))
        jobs = self.rng.sample(self.jobs, len(self.jobs))
        overlapping_job = None
        if fault == "kill":
            self._kill_after(self.rng.randrange(60))
        elif fault == "outage":
            self._start_outage(self.rng.choice(list(self.fakes)))
        elif fault == "overlap":
            overlapping_job = jobs.pop() if len(jobs) > 1 else jobs[0]
        elif fault == "manual":
            jobs = [Job([self.rng.choice(jobs[0].services)], jobs[0].chat)]
        self._run_jobs(jobs, fault, overlapping_job)

    def _run_jobs(self, jobs, fault, overlapping_job=None):
        print(f"{get_now():%m-%d %H:%M} sweep: {fault} {sorted(self.truth.failing_services)}")
        self.runs = []
        self.truth.service_filters = []
        with self._run_overlapping_job(overlapping_job) if overlapping_job else nullcontext():
            for job in jobs:
                self._run_job(job)
        for fake in itertools.chain(*self.fakes.values()):
            fake.clear_faults()
        self._record_costs()
        self._record_count_bucket_size()
        self._record_queries()
        self.truth.has_had_failure |= bool(self.truth.failing_services)

    def _run_job(self, job):
        services = [service for service in job.services if not self.truth.bugs[service].is_excluded]
        if not services:
            return
        filters = [] if services == SERVICES else ["--service-filter", ",".join(services)]
        self.truth.service_filters.append(services)
        run = self.e2e.sweep_in_process(*filters, env=job.chat.env, code=None)
        print(run.err.partition("Model:")[2])
        assert "Traceback" not in run.err
        self.runs.append(run)

    def _judge_group(self, text):
        bug = self.truth.bugs[find_service(text)]
        return {"title": bug.service, "severity": bug.severity}

    def _review_fix(self, turn):
        self.truth.bugs[find_service(turn.prompt)].review_count += 1
        return ScriptedModel().review(turn)

    def _record_count_bucket_size(self):
        requests = [request for request in self.e2e.datadog.requests if request.path.endswith("analytics/aggregate")]
        minutes = [int(request.json["compute"][0]["interval"].removesuffix("m")) for request in requests]
        self.truth.count_bucket_size = timedelta(minutes=max(minutes, default=0))

    def _record_queries(self):
        """Record the interval of each log search for the services whose errors it selects."""
        requests, self.e2e.datadog.requests = self.e2e.datadog.requests, []
        if self.truth.failing_services:
            return
        for search_filter in [request.json["filter"] for request in requests if request.path.endswith("events/search")]:
            interval = tuple(from_micros(int(search_filter[bound]) * 1000) for bound in ("from", "to"))
            matches_query = parse_query(search_filter["query"])
            services = {service for service in SERVICES if matches_query(Log("failed", service, "error", None, None))}
            self.truth.queries.append((*interval, services))

    def _record_costs(self):
        """Charge for each response as the vendor would: cache writes cost 1.25 times the input price, reads 0.1."""
        for input_tokens, cached_tokens, output_tokens in self.e2e.model.billed:
            cache_write_tokens = max(0, input_tokens - cached_tokens - 3)
            weighted_input_tokens = input_tokens + 0.25 * cache_write_tokens - 0.9 * cached_tokens
            self.truth.record_cost((weighted_input_tokens * INPUT_PRICE_USD + output_tokens * OUTPUT_PRICE_USD) / 1e6)
        self.e2e.model.billed.clear()

    def _start_outage(self, name):
        self.truth.failing_services.add(name)
        for fake in self.fakes[name]:
            fake.fail(OVERLOADED if name == "model" else FORBIDDEN)

    def _kill_after(self, request_count):
        """Reject every request after the first `request_count`, which is how services observe a killed run."""
        self.truth.failing_services.update(self.fakes)
        counter = itertools.count()
        for fake in itertools.chain(*self.fakes.values()):
            fake.fail(lambda _: FORBIDDEN if next(counter) >= request_count else None)

    @contextmanager
    def _run_overlapping_job(self, job):
        """Run `job` from start to end at a random call of the enclosed run, or after a run that makes no such call."""
        owner, name, max_call_number = self.rng.choice(OVERLAP_POINTS)
        remaining_calls = self.rng.randint(1, max_call_number)
        original = getattr(owner, name)

        def run_job_then_call(*args, **kwargs):
            nonlocal remaining_calls
            if threading.current_thread() is threading.main_thread():  # only there can a run set signal handlers
                remaining_calls -= 1
                if remaining_calls == 0:
                    self._run_job(job)
            return original(*args, **kwargs)

        with patch.object(owner, name, run_job_then_call):
            yield
        if remaining_calls > 0:
            self._run_job(job)
