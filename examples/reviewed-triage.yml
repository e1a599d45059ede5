# The built-in triage, with a second model that reviews the fix. It can request two revisions.
# A fix that it still rejects gets no PR; the ticket is filed and announced in both cases.
id: reviewed-triage
name: Triage with a review
entry: prepare

nodes:
  prepare: {uses: prepare}
  gather: {uses: gather}
  investigate: {uses: investigate}
  create_issue: {uses: create_issue, outputs: [issue, comment, issue_state]}
  skip: {uses: skip, outputs: [comment, issue_state]}

  implement:
    uses: implement
    permissions: write
    instruction: If a review rejected your last fix, your edits are still in place. Meet each of its objections.

  review:
    name: Review the fix
    instruction: >-
      Review implement.diff as a strict maintainer would, and read the code around it. Approve it only if it mends
      the cause, changes nothing else, and has a test that would catch the bug again. Otherwise say what must change.
    permissions: read
    output:
      type: object
      required: [approved, objections]
      properties:
        approved: {type: boolean}
        objections: {type: array, items: {type: string}}
    eval:
      - name: read_the_code
        kind: function
        rule: {any_tool_called: [read_file, search_code]}
    retry: {max: 1, instruction: Read the changed files before you decide.}

  create_pr: {uses: create_pr, permissions: write, outputs: [pr]}
  notify: {uses: notify, permissions: write}

edges:
  - {from: prepare, to: gather}
  - {from: gather, to: investigate}
  - from: investigate
    to: create_issue
    when: {expr: investigate.novel_count > 0 && investigate.highest_severity != 'low'}
  - {from: investigate, to: skip}
  - {from: skip, to: notify}
  - {from: create_issue, to: implement, when: {expr: create_issue.fixable_count > 0}}
  - {from: create_issue, to: notify}
  - from: implement
    to: review
    when: {expr: "implement.verification.status in ['proven', 'unverified']"}
  - {from: implement, to: notify}
  - {from: review, to: create_pr, when: {expr: review.approved == true}}
  - {from: review, to: implement, when: {expr: review.approved == false}, max_iterations: 2}
  - {from: review, to: notify}
  - {from: create_pr, to: notify}
