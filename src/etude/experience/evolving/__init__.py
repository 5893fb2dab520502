"""Evolving a system prompt, or any other text."""
