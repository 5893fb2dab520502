"""The search for settings: what to try next, what to stop, and what was found."""
