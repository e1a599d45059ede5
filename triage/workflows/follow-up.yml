# Runs the actions that previous sweeps left pending. `triage` chains to it with `then`, and they share their caps.
id: follow-up
name: Follow Up
description: Run the pending actions on tickets and PRs, until each error has stopped in production.
entry: review_cases

safe_outputs:
  max: 25
  allow: [comment, pr, pr_update]

nodes:
  review_cases:
    name: Review Open Cases
    uses: review_cases
    permissions: read

  take_commands:
    name: Process Commands
    uses: take_commands
    permissions: read
    outputs:
      - { type: comment, max: 10 }

  answer_reviews:
    name: Answer Reviews & Checks
    uses: answer_reviews
    permissions: write
    outputs:
      - { type: pr_update, max: 5 }

  prepare:
    name: Load Rules & Context
    uses: prepare
    permissions: read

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

  update_cases:
    name: Update Tickets
    uses: update_cases
    permissions: write
    outputs:
      - { type: comment, max: 10 }
      - { type: pr, max: 1 }

  notify:
    name: Notify Team
    uses: notify
    permissions: write

edges:
  - { from: review_cases, to: take_commands }
  - { from: take_commands, to: answer_reviews }
  - from: answer_reviews
    to: answer_reviews
    when:
      expr: answer_reviews.requested
    max_iterations: 4
  - from: answer_reviews
    to: prepare
    when:
      expr: take_commands.fixable_count > 0
  - from: answer_reviews
    to: update_cases
    when:
      expr: take_commands.fixable_count == 0 && take_commands.owed_count > 0
  - { from: prepare, to: implement }
  - { from: implement, to: create_pr }
  - { from: create_pr, to: update_cases }
  - { from: update_cases, to: notify }
