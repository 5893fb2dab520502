"""The work of `predict`."""
