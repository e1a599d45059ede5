# A node with `uses` runs a built-in step; a node with only an `instruction` is run by a model.
# On investigate and implement, an `instruction` is appended to the step's prompt. Check changes with `sweny workflow validate`.
id: triage
name: Alert Triage
description: Find the cause of new production errors, file each once, propose a proven fix and notify the team.
entry: prepare
then: follow-up # the actions that previous sweeps left pending

safe_outputs:
  max: 25
  allow: [issue, comment, issue_state, pr]

nodes:
  prepare:
    name: Load Rules & Context
    uses: prepare
    permissions: read

  gather:
    name: Gather Context
    uses: gather
    permissions: read

  investigate:
    name: Root Cause Analysis
    uses: investigate
    permissions: read

  create_issue:
    name: Create Issues & Triage Duplicates
    uses: create_issue
    permissions: read
    outputs:
      - { type: issue, max: 10 }
      - { type: comment, max: 10 }
      - { type: issue_state, max: 10 }

  skip:
    name: Skip — All Duplicates or Low Priority
    uses: skip
    permissions: read
    outputs:
      - { type: comment, max: 10 }
      - { type: issue_state, max: 10 }

  implement:
    name: Implement Fix
    uses: implement
    permissions: write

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
  - { from: prepare, to: gather }
  - { from: gather, to: investigate }
  - from: investigate
    to: create_issue
    when:
      expr: investigate.novel_count > 0 && investigate.highest_severity in ['medium', 'high', 'critical']
  - from: investigate
    to: skip
    when:
      expr: investigate.novel_count == 0 || investigate.highest_severity == 'low'
  - from: create_issue
    to: implement
    when:
      expr: create_issue.fixable_count > 0
  - from: create_issue
    to: notify
    when:
      expr: create_issue.fixable_count == 0
  - { from: skip, to: notify }
  - { from: implement, to: create_pr }
  - { from: create_pr, to: notify }
