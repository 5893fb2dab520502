"""What a model may call, and the environments that it may act in."""
