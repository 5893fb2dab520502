"""Learning in weights."""
