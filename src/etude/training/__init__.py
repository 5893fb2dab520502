"""Training a model's weights: the loop, its stages, and the methods."""
