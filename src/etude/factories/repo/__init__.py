"""ScienceIDE: tasks that a repository's own tests judge."""
