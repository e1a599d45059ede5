"""The gate, which checks and performs every write: issues, comments, reopenings and PRs."""
