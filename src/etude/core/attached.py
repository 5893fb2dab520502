"""Files that lie beside a model's weights, and that only etude reads."""

PREROUTER_FILE = "prerouter.safetensors"
THOUGHTS_FILE = "thoughts.safetensors"
