"""The `sql` checker."""
