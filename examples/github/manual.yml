# Triage one alert on request. It only previews unless you clear `stage`:
#   gh workflow run manual.yml -f alert="$(cat trace.txt)" -f stage=false
name: Triage an alert

on:
  workflow_dispatch:
    inputs:
      alert:
        description: The alert's text or stack trace, or the JSON of its webhook
        required: true
      stage:
        description: Preview tickets and PRs instead of filing them
        type: boolean
        default: true

permissions: {}

# A group for each run, since GitHub drops all but the newest run that waits in one.
concurrency:
  group: sweny-alert-${{ github.run_id }}

jobs:
  triage:
    name: Triage the alert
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
      - uses: YOUR_ORG/sweny-triage@v1
        id: triage
        with:
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          alert: ${{ inputs.alert }}
          stage: ${{ inputs.stage }}
      - name: Use the outputs
        env:
          STATUS: ${{ steps.triage.outputs.status }}
          ISSUES: ${{ steps.triage.outputs.issue-urls }}
          PR: ${{ steps.triage.outputs.pr-url }}
        run: echo "Triage ended in $STATUS. Tickets $ISSUES, PR $PR"
