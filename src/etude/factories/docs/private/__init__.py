"""Finds private values in text, by their shape or by the words that announce them.

Each module has a `find`, which gives `Found` spans. Every repetition in a pattern is bounded or
possessive, so the time is linear in the text.
"""
