"""Client for Linear's GraphQL API, which reports most errors in the body of a 200 or 400 response."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import Api, HttpResponse, iter_pages, parse_reset_delay, parse_retry_after
from triage.skills.trackers.responses import guard_write_response

# The equivalent HTTP status of each error type.
STATUS_BY_ERROR_TYPE = {
    "ratelimited": 429,
    "authentication error": 401,
    "forbidden": 403,
    "internal error": 500,
    "lock timeout": 500,
}
FILTER_TYPES = {
    "issues": "IssueFilter",
    "comments": "CommentFilter",
    "teams": "TeamFilter",
    "users": "UserFilter",
    "issueLabels": "IssueLabelFilter",
}


def get_rate_limit_delay(response: HttpResponse) -> float | None:
    if response.status != 429 and not (response.status == 400 and '"RATELIMITED"' in response.text):
        return None
    for bucket in ("endpoint-requests", "requests", "complexity"):
        if response.headers.get(f"x-ratelimit-{bucket}-remaining") == "0":
            return (
                parse_retry_after(response)
                or parse_reset_delay(response, f"x-ratelimit-{bucket}-reset", "epoch milliseconds")
                or 0.0
            )
    return parse_retry_after(response) or 0.0


def _map_error_status(response: HttpResponse) -> HttpResponse:
    payload = response.json()
    if not (isinstance(payload, dict) and (payload.get("errors") or payload.get("data"))):
        raise ServiceError("Linear's response has neither data nor errors: check linear-api-url.", response.status)
    if not payload.get("errors"):
        return response
    error = payload["errors"][0]
    extensions = error.get("extensions") or {}
    reason = f"{error.get('message', '')} {extensions.get('userPresentableMessage', '')}"
    if "entity not found" in reason.lower():
        return HttpResponse(404, {}, reason)
    return HttpResponse(STATUS_BY_ERROR_TYPE.get(extensions.get("type", ""), 400), {}, reason)


@dataclass(frozen=True)
class LinearClient:
    api: Api

    def run_query(self, query: str, *, repeatable: bool = True, **variables: Any) -> Json:
        body = {"query": query, "variables": variables}

        def send_request() -> HttpResponse:
            return _map_error_status(self.api.request("POST", json=body, repeatable=repeatable, allow=(400,)))

        # The inner retry policy handles HTTP errors, and this one handles errors in the body.
        return dict(self.api.send_with_retry(send_request, repeatable=repeatable).json()["data"])

    def find_entity(self, kind: str, identifier: str, fields: str) -> Json | None:
        try:
            return dict(
                self.run_query(f"query($id: String!) {{ {kind}(id: $id) {{ {fields} }} }}", id=identifier)[kind]
            )
        except ServiceError as error:
            if error.status == 404 and "entity not found" in error.detail.lower():
                return None
            raise

    def iter_items(
        self, kind: str, fields: str, filters: Json, *, page_size: int = 100, archived: bool = True
    ) -> Iterator[Json]:
        """Iterate over the entities of type `kind` that match `filters`, newest first."""
        query = f"""query($where: {FILTER_TYPES[kind]}, $size: Int, $after: String, $archived: Boolean) {{
          {kind}(filter: $where, first: $size, after: $after, includeArchived: $archived) {{
            nodes {{ {fields} }} pageInfo {{ hasNextPage endCursor }}
          }}
        }}"""

        def fetch_page(after: str | None) -> tuple[list[Json], str | None]:
            page = self.run_query(query, where=filters, size=page_size, after=after, archived=archived)[kind]
            return page["nodes"], page["pageInfo"]["endCursor"] if page["pageInfo"]["hasNextPage"] else None

        return iter_pages(fetch_page)

    def create_entity(self, kind: str, fields: str, values: Json) -> Json:
        mutation = f"""mutation($input: {kind[0].upper()}{kind[1:]}CreateInput!) {{
          {kind}Create(input: $input) {{ success {kind} {{ {fields} }} }}
        }}"""
        with guard_write_response("Linear"):
            return dict(self.run_mutation(mutation, repeatable=False, input=values)[kind])

    def run_mutation(self, mutation: str, *, repeatable: bool = True, **variables: Any) -> Json:
        ((name, result),) = self.run_query(mutation, repeatable=repeatable, **variables).items()
        if not result["success"]:
            raise ServiceError(f"Linear's {name} mutation failed without an error message.")
        return dict(result)
