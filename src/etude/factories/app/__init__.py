"""ProgramDistill: tasks whose only specification is a working web app."""
