"""The unbiased estimate of pass@k."""

from math import comb


def pass_at_k(n: int, right: int, k: int) -> float:
    """The chance that k of a task's n attempts, drawn without replacement, hold a right one."""
    if not 1 <= k <= n:
        raise ValueError(f"pass@{k} needs at least {k} attempts, and there are {n}")
    return 1 - comb(n - right, k) / comb(n, k)
