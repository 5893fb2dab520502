"""Fathom: a prompt's keys and values on the disk, and an index that finds those worth reading."""
