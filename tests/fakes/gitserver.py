"""A real git remote: `git http-backend` behind Basic auth."""

import base64
import os
import subprocess

from tests.fakes.server import FakeService, Response, route
from tests.support import run_git


class GitServer(FakeService):
    """Serves an empty bare repository created under `directory`. Accepts `token` with any user name."""

    def __init__(self, directory, token):
        super().__init__()
        self.directory = directory
        self.token = token
        self.read_only = False
        self.remote = f"{self.url}/acme/shop.git"
        self.path = directory / "acme" / "shop.git"
        self.path.mkdir(parents=True, exist_ok=True)
        run_git(self.path, "init", "-q", "--bare", "-b", "main")

    def check_request(self, request):
        credentials = base64.b64decode(request.headers.get("authorization", "").partition(" ")[2]).decode()
        if credentials.partition(":")[2] != self.token:
            return Response("Bad credentials", 401, {"WWW-Authenticate": 'Basic realm="git"'})
        if self.read_only and "git-receive-pack" in request.path + request.query_string:
            return Response("Write access to repository not granted.", 403)
        return None

    @route("GET", "/.*")
    @route("POST", "/.*")
    def run_backend(self, request):
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.directory),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "REMOTE_USER": "test",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        }
        process = subprocess.run(["git", "http-backend"], input=request.body, env=env, capture_output=True)
        head, _, body = process.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Response(body, int(headers.pop("Status", "200")[:3]), headers)
