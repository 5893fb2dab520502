"""The fast path on NVIDIA GPUs. Every module but `graphs` imports Triton."""
