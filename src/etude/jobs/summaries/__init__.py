"""Results in words. The results print themselves through these, so they import only types."""
