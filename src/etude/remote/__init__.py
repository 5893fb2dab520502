"""A sampler over an OpenAI-compatible endpoint."""
