"""Plans and executes each command's work."""
