"""Universal Deep Research: a plan becomes a program, which calls a search and a model."""
