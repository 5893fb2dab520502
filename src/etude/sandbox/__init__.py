"""Runs code that a model wrote: no network, none of the user's files, and within limits."""
