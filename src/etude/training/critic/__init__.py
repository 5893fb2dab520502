"""A learned estimate of the reward that a reply will get, before each of its tokens."""
