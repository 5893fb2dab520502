"""Runs a strategy over tasks, checks the attempts, and compares the results."""
