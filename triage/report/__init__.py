"""Views of a run: live progress, and the final report for a terminal, a step summary and JSON."""
