"""Constants and helpers shared by the modules of the fake GitHub."""

from tests.fakes.server import Response, route

REPO = "/repos/acme/shop"
ACCOUNTS = {"job": "github-actions[bot]", "app": "triage-app[bot]", "personal": "triage-user"}
WRITERS = ("person", "private-member", "maintainer")


def route_rest(method, pattern):
    return route(method, "(?:/api/v3)?" + pattern)


def build_error(status, message, *errors):
    return Response({"message": message, "errors": [{"message": error} for error in errors]}, status)
