"""Handles the bot's open PRs. The entry point is `answer_reviews.py`, and the rules are in `policy.py`."""
