name: Triage

on:
  schedule:
    - cron: "<CRON>"
  workflow_dispatch:
    inputs:
      ticket:
        description: Fix this ticket instead of sweeping
      stage:
        description: Preview tickets and PRs instead of filing them
        type: boolean
        default: false
<WAKE>
permissions: {}

jobs:
  triage:
    name: Sweep for new errors, and run pending actions
<WAKE_IF>    runs-on: ubuntu-latest
    timeout-minutes: 40
    # A queued run is replaced by a newer one in its group, which does the same work.
    concurrency:
      group: sweny-${{ github.event_name }}-${{ inputs.ticket }}-${{ inputs.stage }}
    permissions:
      contents: write # fix branches, and memory on refs/sweny/memory
      issues: <ISSUES> # tickets
      pull-requests: <PULLS> # fixes
      actions: read # the log of a job that failed on one of sweny's PRs
      checks: read # whether one failed
      statuses: read # the same, for other CI services
      deployments: read # what was shipped, and when
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.pull_request && github.event.repository.default_branch || '' }} # never a PR's own code
          persist-credentials: false
      - uses: <ACTION>
        with:
          <INPUTS>issue-override: ${{ inputs.ticket }}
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
