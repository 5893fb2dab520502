"""What only NVIDIA GPUs run. Importing `kernel` or `paged` imports Triton."""
