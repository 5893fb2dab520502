"""`etude export`."""

import heapq
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from etude.jobs.export import execute, plan
from etude.checkers.stopping import stops_at_run_on
from etude.core.attempt import Group
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.paths import as_path
from etude.evaluation.evaluator import PHASE
from etude.exporting import gguf
from etude.exporting.attempts import chat_rows, pair_rows
from etude.exporting.card import model_card
from etude.exporting.ollama import context_for, modelfile
from etude.exporting.stops import run_on_stops
from etude.jobs.results import Written
from etude.runs.approval import approve_exporting
from etude.runs.origin import Origin
from etude.runs.prompts import shared_prompt
from etude.runs.trained import Trained, run_at
from etude.store.files import atomically, writing
from etude.store.outputs import real_path
from etude.store.run import CALIBRATION, RunFolder


def export(
    run: str | PathLike[str],
    *,
    to: str = "merged",
    out: str | PathLike[str] | None = None,
    converter: str | PathLike[str] | None = None,
    converter_python: str | None = None,
    gguf_type: str = "f16",
) -> Written:
    """Writes a run's model or its attempts in a form that other tools take.

    Args:
        run: A training run or, for `chat` and `pairs`, an evaluation too.
        to: `merged` or `adapter`, each with a model card; `gguf`, with an Ollama Modelfile;
            `chat` for the right attempts as JSONL; `pairs` for preference pairs as JSONL.
        out: A new folder, or for JSONL a new file. By default under the run's `exports/`.
        converter: For `gguf`, a clone of llama.cpp.
        converter_python: The Python to run its converter with. By default this one.
        gguf_type: f16, bf16, f32 or q8_0.
    """
    job = plan(
        run,
        form=to,
        out=out,
        converter=converter,
        converter_python=converter_python,
        gguf_type=gguf_type,
    )
    return execute(job)
