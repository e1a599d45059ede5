# Files a weekly ticket that summarizes the errors of any source. Code computes the counts, and the model writes the text.
#   sweny workflow run examples/weekly-digest.yml --time-range 7d --input '{"top": 5}'
id: weekly-digest
name: Weekly error digest
workflow_type: monitor
entry: gather

inputs:
  top: {type: number, default: 10, description: How many errors to describe.}

safe_outputs: {max: 1, allow: [issue]}

nodes:
  gather: {uses: gather}

  digest:
    name: Write the digest
    instruction: >-
      Ask for one issue, titled "Error digest, week of" and the date of this week's Monday as YYYY-MM-DD, with the label
      digest. Open with the total and what changed. Then give a table of the input.top most frequent groups: the
      error, its count, its trend and its ticket, if it has one. Name any source that could not be read in full.
    outputs: [{type: issue, max: 1}]
    eval:
      - {name: asked, kind: function, rule: {all_tools_called: [emit_output]}}
      - name: grounded
        kind: judge
        rubric: Does every error, count and ticket in the issue appear in gather's data?
    retry: {max: 1}

  notify: {uses: notify, permissions: write}

edges:
  - {from: gather, to: digest, when: {expr: gather.event_count > 0}}
  - {from: digest, to: notify}
