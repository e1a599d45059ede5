"""Runs inside the image, and fails if the Dockerfile removed or damaged a library that the package needs."""

import importlib
import json
import pkgutil
import types

from symbolic.sourcemap import SourceMapView

import triage
from triage.domain import syntax_tree

for module_info in pkgutil.walk_packages(triage.__path__, "triage."):
    if module_info.name != "triage.agent.claude_code":  # its SDK is installed at run time
        module = importlib.import_module(module_info.name)
        for value in list(vars(module).values()):
            if isinstance(value, types.LazyImportType):
                value.resolve()

# These load native libraries, which are stripped, only when they are called.
for language in syntax_tree._LANGUAGES:
    assert syntax_tree._load_grammar(language).node_kind_count > 0
source_map = {"version": 3, "sources": ["cart.ts"], "names": [], "mappings": "AAAA"}
assert SourceMapView.from_json_bytes(json.dumps(source_map).encode()).lookup(0, 0).src == "cart.ts"
