"""Parses arguments, calls `api` and draws the results."""
