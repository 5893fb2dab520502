"""Make verified tasks from what a user already has."""
