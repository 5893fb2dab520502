"""The KV cache: its layout, the prefix cache, and the running batch over it."""
