"""A user's repository or web app: a copy of its files, and how to run that in the sandbox."""
