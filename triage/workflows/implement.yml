id: implement
name: Implement a Ticket
description: Go from a ticket to a PR with a proven fix.
entry: prepare

inputs:
  issue:
    type: string
    description: The ticket's number, key or URL.
    required: true

safe_outputs:
  max: 1
  allow: [pr, comment]

nodes:
  prepare:
    name: Load Rules & Context
    uses: prepare
    permissions: read

  analyze:
    name: Analyze Ticket
    uses: analyze
    permissions: read

  implement:
    name: Implement Fix
    uses: implement
    permissions: write
    outputs:
      - { type: comment, max: 1 } # reports the reason if the fix fails

  create_pr:
    name: Open Pull Request
    uses: create_pr
    permissions: write
    outputs:
      - { type: pr, max: 1 }

  notify:
    name: Notify Team
    uses: notify
    permissions: write

edges:
  - { from: prepare, to: analyze }
  - from: analyze
    to: implement
    when:
      expr: analyze.fixable_count > 0
  - from: analyze
    to: notify
    when:
      expr: analyze.fixable_count == 0
  - { from: implement, to: create_pr }
  - { from: create_pr, to: notify }
