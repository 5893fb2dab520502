"""Pure functions from a micro-batch's tokens to its share of the loss."""
