"""A local model: loading, chat rendering, the prefix tree, sampling and log-probabilities."""
