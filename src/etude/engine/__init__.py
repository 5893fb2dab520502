"""The inference and training engine of a local model, which share one copy of the weights.

A request goes from `sampler` through `templates` (messages to token ids) to `scheduling`, whose
scheduler has a model runner of `forward` prefill and decode over the KV `cache`. The learner calls
the same runner for log-probabilities. `model` holds them together, `memory` sizes them, and
`worker` is the thread that they run on.
"""
