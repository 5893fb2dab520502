"""Reads and writes models and adapters."""
