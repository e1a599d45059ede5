"""The search, paging and sampling logic that all log services share."""
