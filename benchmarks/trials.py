"""A fair trial of each method on SmolLM2-135M-Instruct, beside its control.

    python benchmarks/trials.py DATA polling critic --out runs/trials

DATA is as for jobs.py. Each trial's docstring gives its task and its measure. Runs that --out
already holds are not made again.
"""

import argparse
from pathlib import Path

from trials_answering import polling
from trials_fusion import fusion, parathinker, search
from trials_honesty import honesty
from trials_making import chaining, puzzles
from trials_rewinding import rewinding
from trials_training import (
    agents,
    critic,
    foresight,
    kinds,
    losses,
    planning,
    reinforcement,
)

OF_TRAINING = (critic, foresight, agents, planning, kinds, losses, reinforcement, rewinding)
OTHERS = (fusion, search, parathinker, polling, puzzles, chaining, honesty)
TRIALS = {trial.__name__: trial for trial in (*OF_TRAINING, *OTHERS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("trials", nargs="+", choices=TRIALS)
    parser.add_argument("--out", type=Path, default=Path("runs/trials"))
    given = parser.parse_args()
    for name in given.trials:
        print(f"{name}: {TRIALS[name].__doc__}", flush=True)
        TRIALS[name](given.data.absolute(), given.out.absolute())


if __name__ == "__main__":
    main()
