"""A local model, for inference and training on one copy of the weights.

`sampler` takes a request, `templates` turns its messages into token ids, and the scheduler in
`scheduling` batches the sequences. The model runner in `forward` prefills and decodes them over the
KV `cache`, and gives the learner its log-probabilities. `constrained` says which tokens a grammar
allows, for both. `cpu` and `cuda` have the kernels. `model` holds these parts together, `memory`
sizes them, and `worker` is the thread that they run on.
"""
