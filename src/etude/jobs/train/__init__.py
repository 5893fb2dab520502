"""What `train`, `distill` and `prefer` share, from their arguments to the finished run."""
