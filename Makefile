VENV ?= .venv
BIN := $(VENV)/bin
IS_SUPPORTED = -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null
PYTHON ?= $(shell for name in python3.15 python3 python; do $$name $(IS_SUPPORTED) && echo $$name && break; done)
# The file in requirements/ that the checks run with.
PINS ?= dev
PYTEST_ARGS ?=
# With ALL=1, the slow tests run too.
ALL ?=

.PHONY: demo install test lint format generate requirements clean

demo: install
	$(BIN)/sweny demo

install: $(VENV)/.runtime

test: $(VENV)/.$(PINS)
	$(BIN)/pytest -n 2 --dist loadfile $(if $(ALL),,-m "not slow") $(PYTEST_ARGS)

lint: $(VENV)/.$(PINS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.$(PINS)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# action.yml and the reference in docs/configuration.md, from the options' declarations.
generate: install
	$(BIN)/python tools/generate.py

# Needs uv. Pins stay as they are unless asked: make requirements UPGRADE=--upgrade
# The largest set is resolved first and constrains the others, so that what is tested is what ships.
UV ?= uv
COMPILE = $(UV) pip compile --quiet --universal --python-version 3.15 --generate-hashes --no-annotate \
	--custom-compile-command 'make requirements' $(UPGRADE)
requirements:
	$(COMPILE) -o requirements/ci.txt pyproject.toml --extra all --group build --group dev --group services
	$(COMPILE) -o requirements/dev.txt -c requirements/ci.txt pyproject.toml --extra all --group dev
	$(COMPILE) -o requirements/image.txt -c requirements/ci.txt pyproject.toml --extra all --no-emit-package claude-agent-sdk
	echo claude-agent-sdk | $(COMPILE) -o requirements/claude-code.txt -c requirements/ci.txt --no-deps -
	$(COMPILE) -o requirements/runtime.txt -c requirements/ci.txt pyproject.toml
	$(COMPILE) -o requirements/build.txt -c requirements/ci.txt --group build

clean:
	rm -rf $(VENV) build dist .pytest_cache .mypy_cache .ruff_cache .import_linter_cache .hypothesis

# The stamp names the version, so that a virtual environment of an older Python is replaced.
$(VENV)/.python-3.15:
	@$(or $(PYTHON),false) $(IS_SUPPORTED) || { \
		echo 'Python 3.15 or later was not found. Install it from https://www.python.org/downloads/ or with'; \
		echo '`uv python install 3.15`. If it is not on PATH, run `make PYTHON=/path/to/python3.15`.'; \
		exit 1; } >&2
	$(BIN)/python $(IS_SUPPORTED) || $(PYTHON) -m venv --clear $(VENV)
	@touch $@

# A stamp for each set of pins that is installed.
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps
$(VENV)/.%: requirements/%.txt requirements/build.txt pyproject.toml $(VENV)/.python-3.15
	$(PIP) --require-hashes -r requirements/build.txt -r $<
	$(PIP) --no-build-isolation --editable .
	@# Where PYTHONDONTWRITEBYTECODE is set, each start would otherwise compile everything again.
	$(if $(filter runtime,$*),-$(BIN)/python -m compileall -qq -j0 triage $(VENV)/lib)
	@touch $@
