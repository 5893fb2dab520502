"""Turns settings or a run into something that answers."""
