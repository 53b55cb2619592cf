"""Checks across scans: whether they agree with each other and with a model's, and what `check` prints."""
