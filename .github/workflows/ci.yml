name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

# A PR's new run cancels its previous one. Any other run has its own group, so every push is tested.
concurrency:
  group: ci-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  test:
    name: Test
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version-file: .python-version
      - name: Run the demo as a new user would
        run: make demo
      - name: Lint
        run: make lint PINS=ci
      - name: Install the sandboxes, servers and linters
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends bubblewrap prometheus prometheus-alertmanager
          # Ubuntu otherwise denies bubblewrap its user namespace.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          base_image="python:$(cat .python-version)-slim"
          docker pull "$base_image"
          docker tag "$base_image" "local/$base_image"
          GOBIN="$RUNNER_TEMP/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
      # Tests that need outside data or a program that is missing here skip, and say why.
      - name: Test
        run: make test ALL=1 PINS=ci
        env:
          DOCKER_HOST: unix:///var/run/docker.sock
