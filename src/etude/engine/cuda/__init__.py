"""Decoding on NVIDIA GPUs. Importing `kernel` or `paged` imports Triton."""
