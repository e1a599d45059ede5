"""The fake GitLab's discussions, pipelines, job logs and users."""

from tests.fakes.server import Response, route
from tests.fakes.tracker_state import FakeHost

PROJECT = "/api/v4/projects/(?:42|acme%2Fshop)"
PULL_REQUEST = PROJECT + r"/merge_requests/(\d+)"
USERS = {"us": 1, "person": 2, "stranger": 3, "guest": 4, "reader": 5, "bot": 6, "maintainer": 7, "robot": 8}
USERNAMES = {"us": "project_42_bot_3f2a", "bot": "group_7_bot_9c1b"}  # "robot" is a service account with its own name
ACCESS_LEVELS = {"person": 30, "guest": 10, "reader": 20, "bot": 30, "maintainer": 40, "robot": 30}
SYSTEM_NOTES = {"approved": "approved this merge request", "changes_requested": "requested changes"}
STATUSES = {"passed": "success", "pending": "running", "awaiting_approval": "manual", "cancelled": "canceled"}
NOT_FOUND = Response({"message": "404 Not found"}, 404)


def render_user(author):
    return {"id": USERS[author], "username": USERNAMES.get(author, author)}


def render_note(comment, number):
    fields = {name: comment[name] for name in ("id", "body", "created_at", "updated_at")}
    metadata = {
        "noteable_iid": number,
        "system": comment.get("system", False),
        "author": render_user(comment["author"]),
    }
    if "path" in comment:
        paths = {"new_path": comment["path"], "old_path": comment["path"]}
        metadata["position"] = paths | {"new_line": comment["line"], "old_line": None}
    return fields | metadata


def get_members_by_ids(ids):
    """Return the members with `ids`. GitLab silently drops users who have no access."""
    return [name for user_id in ids for name in ACCESS_LEVELS if USERS[name] == user_id]


def get_pipeline_id(check):
    """Return the ID of a job's downstream pipeline, or else one that is derived from its commit."""
    return check.get("pipeline_id") or int(check["commit"][:8], 16)


class GitLabReviews(FakeHost):
    @route("GET", "/api/v4/users")
    def find_users(self, request):
        return [
            render_user(name) for name in USERS if render_user(name)["username"] == request.query["username"].lower()
        ]

    @route("GET", r"/api/v4/users/(\d+)")
    def get_other_user(self, request, number):
        return {"id": int(number), "bot": int(number) in (USERS["us"], USERS["bot"], USERS["robot"])}

    @route("PUT", PULL_REQUEST)
    def update_pull_request(self, request, number):
        payload, changes = request.json, {}
        if "description" in payload:
            changes["body"] = payload["description"]
        if "title" in payload:
            changes |= {"title": payload["title"], "draft": payload["title"].startswith("Draft:")}
        if "state_event" in payload:
            changes |= {"state": {"close": "closed"}[payload["state_event"]], "closed_by": "us"}
        for role in ("assignee", "reviewer"):
            if f"{role}_ids" in payload:
                changes[f"{role}s"] = get_members_by_ids(payload[f"{role}_ids"])
        return self._render_pull_request(self.edit_pull_request(number, **changes))

    @route("GET", PULL_REQUEST + "/discussions")
    def list_discussions(self, request, number):
        """List the discussions. A review becomes a comment, plus a system note if it approves or requests changes."""
        number = int(number)
        first_note = {"id": 0, "body": "added 1 commit", "system": True}
        threads = {0: [self.find_pull_request(number) | first_note]} | {
            item["id"]: [item] for item in self.get_pull_request_comments(number)
        }
        submitted = [item for item in self.reviews if item["pull"] == number and item["verdict"] != "pending"]
        for review in submitted:
            for comment in self.inline_comments:
                if comment["review"] == review["id"]:
                    threads.setdefault(comment["thread"], []).append(comment)
            if review["body"]:
                threads[review["id"]] = [review]
            if review["verdict"] in SYSTEM_NOTES:
                verdict = {"id": review["verdict_id"], "body": SYSTEM_NOTES[review["verdict"]], "system": True}
                threads[review["verdict_id"]] = [review | verdict]

        def render(thread):
            return {"id": f"{thread:040x}", "notes": [render_note(item, number) for item in threads[thread]]}

        return self.paginate(request, sorted(threads), render)

    @route("POST", PULL_REQUEST + "/notes")
    def create_pull_request_note(self, request, number):
        return Response(
            render_note(self.add_pull_request_comment(number, request.json["body"], author="us"), int(number)), 201
        )

    @route("POST", PULL_REQUEST + "/discussions/([0-9a-f]{40})/notes")
    def create_reply(self, request, number, thread):
        first_note = next(item for item in self.inline_comments if item["id"] == int(thread, 16))
        return Response(
            render_note(self.reply_in_thread(first_note, request.json["body"], author="us"), int(number)), 201
        )

    @route("POST", PULL_REQUEST + "/cancel_merge_when_pipeline_succeeds")
    def cancel_auto_merge(self, request, number):
        self.edit_pull_request(number, auto_merge=False)
        return Response({"status": "success"}, 201)

    @route("GET", PROJECT + "/jobs")
    def list_jobs(self, request):
        return self.paginate(request, self.checks, lambda check: {"id": check["id"], "name": check["name"]})

    @route("GET", PULL_REQUEST + "/commits")
    def list_pull_request_commits(self, request, number):
        def render(commit):
            texts = {"title": commit["subject"], "message": commit["message"]}
            return {"id": commit["sha"], "committer_name": commit["committer"]} | texts

        return self.paginate(request, self.get_pull_request_commits(number)[::-1], render)

    def add_downstream_pipeline(self, trigger_job, status="failed", project_id=42):
        """Make a check a trigger job, and return its pipeline. A `status` of None means that none was created."""
        pipeline = {"id": 100 + trigger_job["id"], "project_id": project_id, "status": status}
        pipeline["web_url"] = f"{self.url}/projects/{project_id}/-/pipelines/{pipeline['id']}"
        trigger_job["downstream_pipeline"] = pipeline if status else None
        return pipeline

    def add_downstream_job(self, pipeline, name, state="failed", log=""):
        """Add a job that the commit's statuses omit."""
        job = {"id": self._allocate_id(), "name": name, "state": state, "log": log, "external": False}
        self.checks.append(job | {"commit": None, "pipeline_id": pipeline["id"]})
        return self.checks[-1]

    def _render_job(self, check):
        return {
            "id": check["id"],
            "name": check["name"],
            "status": STATUSES.get(check["state"], "failed"),
            "allow_failure": check.get("allow_failure", False),
        }

    @route("GET", PROJECT + "/repository/commits/([0-9a-f]{40})/statuses")
    def list_statuses(self, request, commit):
        def render(check):
            return self._render_job(check) | {
                "pipeline_id": get_pipeline_id(check),
                "target_url": f"{self.web_url}/-/jobs/{check['id']}",
                "description": check["log"] if check["external"] else None,
            }

        return self.paginate(request, self.get_checks(commit), render)

    @route("GET", PROJECT + r"/pipelines/(\d+)/(jobs|bridges)")
    def list_pipeline_jobs(self, request, pipeline_id, job_type):
        """List either the ordinary jobs or the trigger jobs ("bridges"), newest first."""

        def render(check):
            job = self._render_job(check) | {"web_url": f"{self.web_url}/-/jobs/{check['id']}"}
            if job_type == "jobs":
                return job
            downstream = check["downstream_pipeline"]
            job["failure_reason"] = "unknown_failure" if downstream else "downstream_pipeline_creation_failed"
            return job | {"pipeline": {"id": int(pipeline_id), "project_id": 42}, "downstream_pipeline": downstream}

        jobs = [check for check in self.checks if get_pipeline_id(check) == int(pipeline_id) and not check["external"]]
        jobs = [job for job in jobs if ("downstream_pipeline" in job) == (job_type == "bridges")]
        return self.paginate(request, jobs[::-1], render)

    @route("GET", PROJECT + r"/jobs/(\d+)/trace")
    def get_job_log(self, request, job):
        (check,) = [item for item in self.checks if item["id"] == int(job)]
        if check["external"] or check["log"] is None or "downstream_pipeline" in check:
            return NOT_FOUND
        return self.redirect_to_storage(f"\x1b[0K{check['log']}\x1b[0;m")
