"""From a file, a name or Python objects to a table."""
