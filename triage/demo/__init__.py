"""`sweny demo`: a small shop with real bugs, and its triage."""
