"""A Python package index on loopback, which serves the pure-Python packages installed in the test environment."""

import ensurepip
import io
import zipfile
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from tests.fakes.server import FakeService, Response, route

PIP_WHEEL = next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*"), None) or next(
    Path("/usr/share/python-wheels").glob("pip-*"), None
)


class FakeIndex(FakeService):
    @property
    def env(self):
        return {"PIP_INDEX_URL": f"{self.url}/simple"}

    @route("GET", "/simple/([^/]+)/")
    def serve_project_page(self, request, name):
        try:
            wheel = (
                PIP_WHEEL.name
                if name == "pip"
                else f"{name.replace('-', '_')}-{distribution(name).version}-py3-none-any.whl"
            )
        except PackageNotFoundError:
            return Response("", 404)
        return Response(f'<a href="/files/{wheel}">{wheel}</a>', headers={"content-type": "text/html"})

    @route("GET", "/files/([^-]+)-.*")
    def serve_wheel(self, request, name):
        if name == "pip":
            return Response(PIP_WHEEL.read_bytes())
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for file in distribution(name).files:
                if file.parts[0] != ".." and file.suffix != ".pyc":
                    archive.writestr(str(file), file.read_binary())
        return Response(buffer.getvalue())
