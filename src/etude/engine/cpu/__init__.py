"""Compiled kernels for CPUs, and the runner that uses them.

`csrc` has their C++, `build` compiles it once for each instruction set, and `library` loads the
best one for this CPU. Without it, `forward` does the same work with torch's operations.
"""
