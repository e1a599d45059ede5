"""The base of every fake service: real HTTP on loopback, a record of requests, and injected faults."""

import json
import re
import threading
import time
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query_string: str
    headers: dict  # names in lower case
    body: bytes

    @property
    def query(self):
        return {name: values[-1] for name, values in parse_qs(self.query_string).items()}

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    body: object = ""  # bytes, text, or data to send as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)
    byte_delay: float = 0  # seconds between the body's bytes


DROP = object()  # as a fault's response: close the connection without responding


@dataclass
class Fault:
    # a Response, DROP, or a function of the request that returns one (or None, to dispatch normally)
    response: object
    method: str | None
    path: str
    times: float
    after: bool
    delay: float


def route(method, pattern):
    """Mark a method as a handler. It takes the request and the groups of `pattern`, and returns a Response or data."""

    def mark(handler):
        handler.routes = [*getattr(handler, "routes", []), (method, re.compile(pattern))]
        return handler

    return mark


class FakeService:
    """A context manager that fails the test on exit if a handler crashed or a contract was violated."""

    def __init__(self):
        self.requests = []
        self.violations = []
        self.lock = threading.RLock()
        self._faults = []
        handlers = [getattr(type(self), name) for name in dir(type(self))]
        self._routes = [(*route_spec, handler) for handler in handlers for route_spec in getattr(handler, "routes", [])]
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _build_handler_class(self))
        self._server.handle_error = lambda *_: None  # tests disconnect clients on purpose
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self.violations, "\n".join(self.violations)

    def fail(self, response, method=None, path="", *, times=float("inf"), after=False, delay=0):
        """Return `response` to requests matching `method` and `path`. With `after`, the request takes effect first."""
        self._faults.append(Fault(response, method, path, times, after, delay))

    def clear_faults(self):
        self._faults.clear()

    def check_request(self, request):
        """Return a Response to reject `request`, or None. Override to check credentials and the contract."""

    def handle_request(self, request):
        with self.lock:
            self.requests.append(request)
            fault = next((fault for fault in self._faults if _matches_fault(fault, request)), None)
            if not fault:
                return self._dispatch(request)
            fault.times -= 1
            real_response = self._dispatch(request) if fault.after else None
        time.sleep(fault.delay)
        fault_response = fault.response(request) if callable(fault.response) else fault.response
        with self.lock:
            return fault_response or real_response or self._dispatch(request)

    def _dispatch(self, request):
        try:
            if rejection := self.check_request(request):
                return rejection
            for method, pattern, handler in self._routes:
                if method == request.method and (match := pattern.fullmatch(request.path)):
                    result = handler(self, request, *match.groups())
                    return result if isinstance(result, Response) else Response(result)
        except Exception:  # noqa: BLE001 - reported when the test ends
            self.violations.append(traceback.format_exc())
            return Response("the fake crashed", 400)
        return Response({"message": "Not Found"}, 404)


def _matches_fault(fault, request):
    return fault.times > 0 and fault.method in (None, request.method) and re.search(fault.path, request.path)


def _build_handler_class(service):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def serve(self):
            url = urlsplit(self.path)
            headers = {name.lower(): value for name, value in self.headers.items()}
            response = service.handle_request(Request(self.command, url.path, url.query, headers, self.read_body()))
            if response is DROP:
                self.close_connection = True
                return
            body, content_type = response.body, "text/plain; charset=utf-8"
            if not isinstance(body, str | bytes):
                body, content_type = json.dumps(body), "application/json"
            body = body.encode() if isinstance(body, str) else body
            self.send_response(response.status)
            extra_headers = {name.lower(): value for name, value in response.headers.items()}
            for name, value in ({"content-type": content_type, "content-length": len(body)} | extra_headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            if not response.byte_delay:
                self.wfile.write(b"" if self.command == "HEAD" else body)
                return
            for byte in body:
                self.wfile.write(bytes([byte]))
                time.sleep(response.byte_delay)

        def read_body(self):
            if self.headers.get("transfer-encoding") != "chunked":
                return self.rfile.read(int(self.headers.get("content-length", 0)))
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

        def log_message(self, *_):
            pass

    return Handler
