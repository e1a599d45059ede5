name: Triage

on:
  schedule:
    - cron: "7 * * * *"
  workflow_dispatch:
    inputs:
      ticket:
        description: Fix this ticket instead of sweeping
      stage:
        description: Preview tickets and PRs instead of filing them
        type: boolean
        default: false
  # These triggers only reduce latency. Each sweep polls for comments, reviews and failed checks too.
  issue_comment: # zizmor: ignore[dangerous-triggers] sweny checks the commenter's permission
    types: [created]
  pull_request_review:
    types: [submitted]

permissions: {}

jobs:
  triage:
    name: Sweep for new errors, and run pending actions
    if: >-
      github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
      || (contains(github.event.comment.body, '/sweny') && github.event.sender.type != 'Bot')
      || (contains(github.event.pull_request.head.ref, '-sweny-fix') && !github.event.pull_request.head.repo.fork)
      || (contains(github.event.workflow_run.head_branch, '-sweny-fix')
      && github.event.workflow_run.conclusion == 'failure')
    runs-on: ubuntu-latest
    timeout-minutes: 40
    # A queued run is replaced by a newer one in its group, which does the same work.
    concurrency:
      group: sweny-${{ github.event_name }}-${{ inputs.ticket }}-${{ inputs.stage }}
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
          ref: ${{ github.event.pull_request && github.event.repository.default_branch || '' }} # never a PR's own code
          persist-credentials: false
      - uses: YOUR_ORG/sweny-triage@v1
        with:
          observability-provider: datadog
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          dd-api-key: ${{ secrets.DD_API_KEY }}
          dd-app-key: ${{ secrets.DD_APP_KEY }}
          workflow: ${{ github.event_name != 'schedule' && github.event_name != 'workflow_dispatch' && 'follow-up' || '' }}
          issue-override: ${{ inputs.ticket }}
          stage: ${{ inputs.stage }}
      - name: Keep the model's transcript, if there is one
        if: always()
        uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: transcript
          path: .sweny/output/transcripts
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 14
