"""Learning without weights: case memory, evolved prompts and confidence."""
