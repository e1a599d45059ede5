# Triage for errors that only an MCP server can reach: here, a job queue's table of failures in SQLite.
# An agent node replaces gather and investigate. The built-in steps then file, fix, prove and notify.
#   JOBS_DB=queue.db sweny workflow run examples/mcp-source.yml
# In the Action, also set allow-skill-stdio-command, since the server runs outside the sandbox.
id: mcp-source
name: Triage failed jobs
entry: investigate

skills:
  jobs:
    description: The job queue's failures.
    instruction: Each failure has a fingerprint. Copy it exactly, since it keeps a bug from being filed twice.
    mcp:
      command: python3
      args: [examples/failed_jobs_server.py]
      env: {JOBS_DB: "${JOBS_DB}"}

nodes:
  investigate:
    name: Investigate failed jobs
    instruction: >-
      List the failed jobs, and read the code to find why each kind fails. Give one finding for each bug. Search the
      tickets, open and closed, and mark a finding as a duplicate if one of them has the same cause.
    skills: [jobs, github, linear]
    permissions: read
    output:
      type: object
      required: [findings]
      properties:
        findings:
          type: array
          items:
            type: object
            required: [title, root_cause, severity, is_duplicate, fingerprints]
            properties:
              title: {type: string}
              root_cause: {type: string}
              severity: {enum: [critical, high, medium, low]}
              fingerprints: {type: array, items: {type: string, pattern: "^[0-9a-f]{16}$"}}
              is_duplicate: {type: boolean}
              duplicate_of: {type: string}
              fix_approach: {type: string}
              fix_complexity: {enum: [simple, moderate, complex]}
    eval:
      # Without this, an unavailable server would look like a queue with no failures.
      - {name: looked, kind: function, rule: {all_tools_called: [jobs_list_failures]}}

  create_issue: {uses: create_issue, outputs: [issue, comment, issue_state]}
  implement: {uses: implement, permissions: write}
  create_pr: {uses: create_pr, permissions: write, outputs: [pr]}
  notify: {uses: notify, permissions: write}

edges:
  - {from: investigate, to: create_issue}
  - {from: create_issue, to: implement, when: {expr: create_issue.fixable_count > 0}}
  - {from: create_issue, to: notify}
  - {from: implement, to: create_pr}
  - {from: create_pr, to: notify}
