"""Images: their tokens in a prompt, their features, and how a pass reads those."""
