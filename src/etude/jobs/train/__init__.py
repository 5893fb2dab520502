"""The work of `train`, `distill` and `prefer`: `plan` reads, and `execute` trains."""
