"""A local model: loading, chat rendering, the prefix tree, sampling and log-probabilities."""

import os

# By default torch's threads spin for milliseconds while they wait for one another. When another
# program takes a core, that keeps the awaited thread from running. It is read as torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
