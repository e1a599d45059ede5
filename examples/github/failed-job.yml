# When the tests fail on the main branch, triage their log. The run stays red.
# Never do this for pull requests from forks: a stranger would write the log, in a run that can write.
name: Tests

on:
  push:
    branches: [main]

permissions: {}

# No concurrency group: it would delay a push's tests until the previous triage ends, and cancel pending runs.
jobs:
  test:
    name: Test
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    outputs:
      outcome: ${{ steps.test.outcome }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: pip install pytest -r requirements.txt
      - name: Test
        id: test
        shell: bash # with pipefail, so that tee does not hide the failure
        run: python -m pytest 2>&1 | tee test.log
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        if: failure() && steps.test.outcome == 'failure'
        with:
          name: test-log
          path: test.log
          retention-days: 1

  # A job of its own, since a runner pulls a Docker action when its job starts, whatever the step's `if` says.
  triage:
    name: Triage the failure
    needs: test
    if: failure() && needs.test.outputs.outcome == 'failure'
    runs-on: ubuntu-latest
    timeout-minutes: 40
    permissions:
      contents: write # fix branches, and memory on refs/sweny/memory
      issues: write # tickets
      pull-requests: write # fixes
      actions: read # the log of a job that failed on one of sweny's PRs
      checks: read # whether one failed
      statuses: read # the same, for other CI services
      deployments: read # what was shipped, and when
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: test-log
      - uses: YOUR_ORG/sweny-triage@v1
        with:
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          log-file: test.log
          issue-labels: ci
