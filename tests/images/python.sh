#!/bin/sh
# Make local/python:3.15-slim on the engine at DOCKER_HOST. Needs mmdebstrap and micromamba.
# In tests it stands in for python:3.15-slim, on machines that cannot pull images. Like that image, it is Debian 13
# with Python in /usr/local. It contains this machine's CA bundle, so never publish it.
set -eu
docker image inspect local/python:3.15-slim >/dev/null 2>&1 && exit 0
build_directory=$(mktemp -d)
trap 'rm -rf "$build_directory"' EXIT
prefix=$build_directory/local

# Debian has no Python 3.15. `--relocate-prefix` writes the final path into scripts and binaries.
micromamba create --quiet --yes --always-copy --prefix "$prefix" --relocate-prefix /usr/local \
  --channel conda-forge python=3.15 pip
# The official image has no bytecode either, which the Dockerfile's precompile step relies on.
find "$prefix" -name __pycache__ -prune -exec rm -r {} +

mmdebstrap --quiet --variant=minbase --format=tar --include=ca-certificates,netbase,tzdata \
  --customize-hook="sync-in $prefix /usr/local" \
  --customize-hook="upload ${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt} /etc/ssl/build-ca.crt" \
  --customize-hook='printf "[global]\ncert=/etc/ssl/build-ca.crt\n" >"$1/etc/pip.conf"' \
  trixie "$build_directory/root.tar"
docker import -c 'ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin' -c 'CMD ["python3"]' \
  "$build_directory/root.tar" local/python:3.15-slim
