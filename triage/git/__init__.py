"""Git commands, the user's repository, and the files that a model may read."""
