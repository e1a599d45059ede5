# A job for each team's services. They share one memory, so an error that two of them see is still filed once.
name: Triage by service

on:
  schedule:
    - cron: "7 * * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: sweny-triage

jobs:
  triage:
    name: Sweep ${{ matrix.team }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - team: payments
            services: checkout,billing-*
          - team: search
            services: search-*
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
        with:
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          dd-api-key: ${{ secrets.DD_API_KEY }}
          dd-app-key: ${{ secrets.DD_APP_KEY }}
          service-filter: ${{ matrix.services }}
          issue-labels: ${{ matrix.team }}
