"""The forward and backward pass, on the prefix tree or the plain path."""
