#!/bin/sh
# Make local/toolchains, with Debian's Node, Go and git, on the engine at DOCKER_HOST. Needs mmdebstrap and npm.
# In tests it stands in for the official node and golang images, on machines that cannot pull them.
set -eu
docker image inspect local/toolchains >/dev/null 2>&1 && exit 0
archive=$(mktemp)
trap 'rm -f "$archive"' EXIT
# This machine's npm is copied in, since Debian's is hundreds of packages.
npm=$(dirname "$(dirname "$(readlink -f "$(command -v npm)")")")
mmdebstrap --quiet --variant=essential --format=tar --include=nodejs,golang-go,git \
  --customize-hook="copy-in $npm /usr/local/lib" \
  --customize-hook='ln -s ../lib/npm/bin/npm-cli.js "$1/usr/local/bin/npm"' \
  --dpkgopt='path-exclude=/usr/share/doc/*' trixie "$archive"
docker import -c 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' "$archive" local/toolchains
