# Triage with every node run by the model and no built-in step. Its writes pass the same gate as the built-in
# workflow's, but it makes at least five paid requests per sweep, and its PR is a draft because no code proved the fix.
id: agent-only
name: Triage by the model alone
description: Find production errors, file the new ones, fix one and tell the team.
entry: prepare

safe_outputs:
  max: 25
  allow: [issue, comment, issue_state, pr]

nodes:
  prepare:
    name: Load Rules & Context
    instruction: >-
      Any rules and background that the team gave are above. Note in a few lines what matters for triage.
      If there are none, say so and finish.
    skills: [linear]
    permissions: read

  gather:
    name: Gather Context
    instruction: >-
      Collect the errors of this run's time range, each with its stack trace, service and count. Add the commits and
      deploys that came just before them, and any ticket that looks related. The next step sees only what you submit.
    skills: [github, sentry, datadog, betterstack, linear]
    permissions: read

  investigate:
    name: Root Cause Analysis
    instruction: >-
      Give one finding for each distinct bug, and read the code to find its cause. Before you call one new, search
      open and closed tickets with several different wordings. A ticket for the same cause makes it a duplicate.
      With no findings, highest_severity is low.
    skills: [github, linear]
    permissions: read
    output:
      type: object
      required: [findings, novel_count, highest_severity, recommendation]
      properties:
        findings:
          type: array
          items:
            type: object
            required: [title, root_cause, severity, is_duplicate]
            properties:
              title: {type: string}
              root_cause: {type: string}
              severity: &severity {enum: [critical, high, medium, low]}
              affected_services: {type: array, items: {type: string}}
              is_duplicate: {type: boolean}
              duplicate_of: {type: [string, "null"]}
              fix_approach: {type: string}
              fix_complexity: {enum: [simple, moderate, complex]}
        novel_count: {type: integer}
        highest_severity: *severity
        recommendation: {type: string}

  create_issue:
    name: Create Issues & Triage Duplicates
    instruction: >-
      Ask for an issue for each new finding that is not low, with its cause, severity and suggested fix. On each
      duplicate's ticket, ask for a comment that starts with "+1" and, if the ticket is closed, for it to be reopened.
    skills: [linear, github]
    permissions: read
    outputs: [issue, comment, issue_state]

  skip:
    name: Skip — All Duplicates or Low Priority
    instruction: >-
      Nothing needs a new ticket. On each duplicate's ticket, ask for a comment that starts with "+1" and, if the
      ticket is closed, for it to be reopened. Say in your summary why each low finding can wait.
    skills: [linear, github]
    permissions: read
    outputs: [comment, issue_state]

  implement:
    name: Implement Fix
    instruction: >-
      Of the issues just filed (create_issue.safe_outputs), take the worst that has a simple or moderate fix. Make
      the smallest change that mends it, add a test, and run the tests. Do not commit or push.
    skills: [github]
    permissions: write

  create_pr:
    name: Open Pull Request
    instruction: Ask for a pr of the change, with the ticket that it fixes. Say what was wrong and what you changed.
    skills: [github]
    permissions: write
    disallowed_tools: [Write, Edit]
    outputs: [pr]

  notify:
    name: Notify Team
    instruction: >-
      If the earlier steps' safe_outputs show a filed issue, reopening or pr, send one message with each one's
      severity, cause and link. Otherwise send nothing.
    skills: [slack, notification]
    permissions: write
    disallowed_tools: [Write, Edit, Bash]

edges:
  - {from: prepare, to: gather}
  - {from: gather, to: investigate}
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
    when: a new finding was filed that has a fix_approach and a fix_complexity of simple or moderate
  - from: create_issue
    to: notify
    when: no new finding that was filed has both a fix_approach and a fix_complexity of simple or moderate
  - {from: skip, to: notify}
  - {from: implement, to: create_pr}
  - {from: create_pr, to: notify}
