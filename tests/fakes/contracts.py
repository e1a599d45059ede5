"""Checks requests against the vendors' OpenAPI documents, where `../shared` has them."""

import json
from functools import cache
from urllib.parse import parse_qsl

from tests.fakes.server import Response
from tests.support import SHARED

_valid_requests = set()  # a cache: validation is slow, and many tests send the same requests


@cache
def _load_contract(name):
    from openapi_core import Config, OpenAPI

    path = SHARED / "contracts" / f"{name}.openapi.json"
    if not path.exists():
        return None
    document = json.loads(path.read_text()) | {"servers": [{"url": "http://fake"}]}
    document.pop("security", None)  # each fake checks credentials itself
    for operations in document["paths"].values():
        operations.pop("servers", None)
        for operation in operations.values():
            if isinstance(operation, dict):
                operation.pop("security", None)
                operation.pop("servers", None)
    return OpenAPI.from_dict(document, config=Config(spec_validator_cls=None))


def check_contract(service, name, request, path=None):
    """Validate `request` against the contract `name`. If it is invalid, record a violation and return a 400."""
    from openapi_core.exceptions import OpenAPIError
    from openapi_core.testing import MockRequest
    from werkzeug.datastructures import MultiDict

    contract = _load_contract(name)
    request_key = (name, request.method, path or request.path, request.query_string, request.body)
    if contract is None or request_key in _valid_requests:
        return None
    try:
        contract.validate_request(
            MockRequest(
                "http://fake",
                request.method,
                path or request.path,
                args=MultiDict(parse_qsl(request.query_string, keep_blank_values=True)),
                headers=request.headers,
                data=request.body or None,
                content_type=request.headers.get("content-type", "application/json"),
            )
        )
    except OpenAPIError as error:
        reason = f"{request.method} {request.path} violates the {name} contract: {error} ({error.__cause__})"
        service.violations.append(reason)
        return Response({"message": reason}, 400)
    _valid_requests.add(request_key)
    return None
