"""The work of `eval`."""
