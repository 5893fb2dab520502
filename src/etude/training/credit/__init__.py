"""From a step's checked groups to the sequences to learn from, and their advantages."""
