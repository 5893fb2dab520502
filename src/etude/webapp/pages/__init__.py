"""The routes, by screen."""
