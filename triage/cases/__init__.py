"""The rules and stage transitions of a case, which tracks a ticket from filing to a confirmed fix."""
