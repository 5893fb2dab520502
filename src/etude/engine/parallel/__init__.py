"""ParaThinker: several paths of thought side by side, and a summary that attends to them all."""
