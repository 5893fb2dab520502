"""`etude serve`."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Self

from etude.jobs.serve import Server, execute, plan, start_in_background
from etude.config.signature import with_settings
from etude.checkers.specs import files_digest
from etude.config.common import EvalSettings, ServeSettings
from etude.core import blocking
from etude.core.blocking import as_progress
from etude.core.credentials import SERVER_KEY
from etude.core.errors import InputError, Interrupted
from etude.core.progress import Progress
from etude.core.sampling import Completion, Request, Sampler
from etude.core.task import split_kind
from etude.experience.few_shot import FewShotRetriever
from etude.policy.confidence import calibration_of, open_confidence_model
from etude.policy.extract import extractor
from etude.policy.memory import learn_from
from etude.policy.policy import Policy, open_policy
from etude.runs.approval import approve_writing
from etude.runs.origin import Origin, mark_of, settled
from etude.runs.prompts import shared_prompt
from etude.server.app import Guards, create_app
from etude.server.hosting import hosting, listen, url_of
from etude.server.replies import RecentReplies
from etude.server.service import ChatService
from etude.store.feedback import graded_in
from etude.store.run import FEEDBACK, NO_TASKS, RUNS, RunFolder


@with_settings(ServeSettings)
def serve(
    model: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str] | None = None,
    background: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> Server | None:
    """Serves a run, a local model or an endpoint through OpenAI's chat API, until Ctrl-C.

    Args:
        model: A run, which answers as it was measured; a model; or an endpoint's name for one.
        out: For a model that is no run, the folder for its feedback. By default under `runs/`.
        background: Return a `Server` once it is ready, and serve from another thread.
        progress: Whether to print progress on stderr.
    """
    shown = as_progress(progress)
    job = plan(model, out, settings)
    if background:
        return start_in_background(job, shown)
    with suppress(Interrupted):  # Ctrl-C is how a server is meant to end.
        blocking.run(execute(job, shown), shown)
    return None
