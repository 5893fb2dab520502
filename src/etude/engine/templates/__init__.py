"""Between messages and token ids, through a model's chat template."""
