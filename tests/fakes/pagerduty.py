"""PagerDuty's incidents."""

from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

from tests.fakes.log_store import LogService
from tests.fakes.server import Response, route


class FakePagerDuty(LogService):
    """Each `log(...)` is an incident, resolved at once unless its status is "open". Its service is also its team."""

    token = "pd-" + "0123456789abcdef"
    secrets = (token,)

    @property
    def env(self):
        return {"PAGERDUTY_API_KEY": self.token, "PAGERDUTY_API_URL": self.url}

    def check_request(self, request):
        is_authorized = request.headers.get("authorization") == f"Token token={self.token}"
        return None if is_authorized else Response("", 401)

    @route("GET", "/incidents")
    def list_incidents(self, request):
        assert request.headers["accept"] == "application/vnd.pagerduty+json;version=2"
        query, list_parameters, matches = request.query, parse_qs(request.query_string), []
        assert query["time_zone"] == "UTC"
        since = datetime.fromisoformat(query["since"]) if "since" in query else datetime.now(UTC) - timedelta(days=30)
        for number, (log, started_at, _) in enumerate(self.list_spans()):
            status = "triggered" if log.status == "open" else "resolved"
            is_selected = status in list_parameters.get("statuses[]", [status]) and log.service in list_parameters.get(
                "team_ids[]", [log.service]
            )
            if is_selected and (started_at >= since or query.get("date_range") == "all"):
                incident = {
                    "id": f"Q{number}",
                    "title": log.message,
                    "status": status,
                    "created_at": started_at.isoformat(),
                }
                incident |= {"urgency": "high" if log.status in ("error", "open") else "low"}
                matches.append(incident | {"service": {"summary": log.service}, "html_url": f"{self.url}/Q{number}"})
        start = int(query.get("offset", 0))
        end = start + min(int(query.get("limit", 25)), 100)
        return {"incidents": matches[start:end], "more": end < len(matches)}
