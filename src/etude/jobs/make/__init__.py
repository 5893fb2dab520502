"""The work of `make`: verified tasks from a repository, an app, documents or other tasks."""
