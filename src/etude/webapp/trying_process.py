"""Serves a run and the model that it began from, until its input closes.

It prints one line of JSON: the address of each side, or an error.
"""

import json
import os
import sys
from contextlib import redirect_stdout

from etude.core.errors import EtudeError
from etude.core.progress import Progress
from etude.jobs import serve


def addresses(run: str) -> dict[str, str]:
    job = serve.plan(run, None, {"port": 0}, Progress())
    found = {"trained": serve.start_in_background(job, Progress()).url}
    if job.run is not None and job.run.is_trained:
        try:
            start = serve.for_starting_model(job)
            found["start"] = serve.start_in_background(start, Progress()).url
        except EtudeError as error:
            found["start_error"] = str(error)
    return found


def main() -> None:
    with redirect_stdout(sys.stderr):
        try:
            found = addresses(sys.argv[1])
        except EtudeError as error:
            found = {"error": str(error)}
    print(json.dumps(found), flush=True)
    sys.stdin.read()
    os._exit(0)  # An ordinary exit would wait for the engine's thread.


if __name__ == "__main__":
    main()
