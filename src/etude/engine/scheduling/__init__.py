"""Continuous batching: which sequences run, and how their tokens are drawn."""
