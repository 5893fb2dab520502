"""The public functions. They wire the parts together."""
