# Every sweep pulls this image, so it holds only what is used. Claude Code, which is as large as all the rest,
# is installed by a run that has a subscription token and something to ask.
ARG BASE_IMAGE=python:3.15-slim

FROM ${BASE_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
COPY requirements/image.txt /tmp/
RUN pip install --no-cache-dir --no-compile --no-deps --only-binary :all: --require-hashes --prefix /install \
    -r /tmp/image.txt
# Out go debug symbols, the parts of numpy that we never import, and the AWS services that we never call.
# Anthropic's SDK decodes Bedrock's streams with `bedrock-runtime`. botocore gets credentials from STS, SSO and sign-in.
RUN cd /install/lib/python*/site-packages \
    && find . -name '*.so' ! -path './numpy*' -exec strip {} + \
    && find numpy -type d -name tests -prune -exec rm -r {} + \
    && rm -r numpy/f2py numpy/fft numpy/random numpy/_core/include numpy/_core/lib numpy/_core/_simd.* \
    && find . -name '*.pyi' -delete \
    && find botocore/data -mindepth 1 -maxdepth 1 -type d \
        ! -name logs ! -name bedrock-runtime ! -name sts ! -name sso ! -name sso-oidc ! -name signin -exec rm -r {} +
COPY requirements/build.txt /tmp/
RUN pip install --no-cache-dir --no-compile --no-deps --require-hashes -r /tmp/build.txt
COPY pyproject.toml README.md LICENSE /src/
COPY triage /src/triage
RUN pip install --no-cache-dir --no-deps --no-build-isolation --prefix /install /src
COPY requirements/claude-code.txt /install/share/sweny/

# No USER and no WORKDIR: the runner needs root, and sets the folder itself.
FROM ${BASE_IMAGE}
# curl is for `log-command`. Perl, translations and git's servers come with git, and nothing here runs them.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git curl \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old /usr/share/doc/git /usr/share/locale/*/LC_MESSAGES/git.mo \
        /usr/share/perl /usr/lib/*/perl /usr/lib/*/libperl.so* /usr/bin/scalar /usr/bin/git-shell \
    && cd /usr/lib/git-core \
    && rm -f scalar git-daemon git-shell git-imap-send git-http-backend git-http-fetch git-http-push git-sh-i18n--envsubst \
    && ln -f /usr/bin/git git
COPY --from=build /install /usr/local
# Importing compiles the modules that most runs use, and no others. Every run starts afresh, and would compile them again.
# Modules that are imported lazily, by us or by a library, have to be named. tests/action/test_image.py finds missing ones.
RUN python3 -c "import triage.action; \
import anthropic.resources.messages, anyio.streams.tls, httpcore2, truststore; \
import genai_prices.data, genai_prices.decompose, genai_prices.validation; \
import configparser, opentelemetry.propagate; \
import docker, github, httpcore, httpx, netrc; \
import jsonschema, markdown_it, msgspec, numpy, tree_sitter, tree_sitter_bash, tree_sitter_python; \
import rich._emoji_codes, rich.console, rich.table"
COPY entrypoint.py /opt/sweny/

# No shell, which would drop variables such as INPUT_DD-API-KEY. With -I, a job's PYTHONPATH loads nothing.
ENTRYPOINT ["/usr/local/bin/python3", "-I", "-u", "/opt/sweny/entrypoint.py"]
