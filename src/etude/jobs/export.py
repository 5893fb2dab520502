"""Writes a run's model or its attempts in a form that other tools take."""

import heapq
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from etude.checkers.stopping import stops_at_run_on
from etude.config.train import COCONUT, EDGE0
from etude.constraints.base import AnswerFormat
from etude.core.attempt import Group
from etude.core.errors import InputError
from etude.core.files import atomically, writing
from etude.core.messages import Message
from etude.core.paths import as_path
from etude.evaluation.evaluator import PHASE
from etude.exporting import gguf, limits
from etude.exporting.attempts import chat_rows, pair_rows
from etude.exporting.card import Training, model_card
from etude.exporting.ollama import context_for, modelfile
from etude.exporting.stops import run_on_stops
from etude.jobs.results import Written
from etude.runs.answering import as_measured
from etude.runs.approval import approve_exporting
from etude.runs.exported import exported_of
from etude.runs.inherit import forced_budget
from etude.runs.prompts import shared_prompt
from etude.runs.run import Run, open_run, open_trained_run
from etude.runs.weights import attached_method, was_shown_images
from etude.store import exported
from etude.store.outputs import real_path
from etude.store.run import CALIBRATION, RunFolder
from etude.tasks.images import QUESTION

ROWS = {"chat": chat_rows, "pairs": pair_rows}
FORMS = ("merged", "adapter", "gguf", *ROWS)
GGUF_FILE = "model.gguf"


@dataclass(frozen=True)
class ExportJob:
    run: Run
    form: str
    target: Path
    converter: gguf.Converter | None
    """Only for the form `gguf`."""


def plan(
    path: str | PathLike[str],
    *,
    form: str,
    out: str | PathLike[str] | None,
    converter: str | PathLike[str] | None,
    converter_python: str | None,
    gguf_type: str,
) -> ExportJob:
    if form not in FORMS:
        raise InputError(f"--to must be one of {', '.join(FORMS)}. The place goes in --out.")
    if gguf_type not in gguf.TYPES:
        raise InputError(f"--gguf-type must be one of {', '.join(gguf.TYPES)}.")
    run = open_run(path)
    approve_exporting(run.folder)
    name = f"{form}.jsonl" if form in ROWS else form
    target = run.folder.path / "exports" / name if out is None else as_path(out)
    _require_free(target, is_folder=form not in ROWS)
    if form in ROWS:
        return ExportJob(run, form, target, converter=None)

    run = open_trained_run(path, needs_weights=True)
    attached = attached_method(str(run.folder.model))
    if attached == EDGE0:
        raise InputError("Only etude can run a prerouter and its adapter. Copy the run's folder.")
    if attached == COCONUT and form != "merged":
        raise InputError("Only etude can run latent steps, and it needs --to merged.")
    if form == "adapter" and not (run.folder.model / "adapter").is_dir():
        what = "the output matrix too" if run.training_settings.lora else "all the weights"
        raise InputError(f"This run trained {what}, so it has no adapter. Use --to merged.")
    if form != "gguf":
        return ExportJob(run, form, target, converter=None)
    if was_shown_images(str(run.folder.path)):
        raise InputError("A GGUF file would hold only the text model. Use --to merged.")
    script = gguf.find_converter(converter)
    return ExportJob(run, form, target, gguf.Converter(script, converter_python, gguf_type))


def execute(job: ExportJob) -> Written:
    run = job.run
    if job.form in ROWS:
        return _write_rows(ROWS[job.form], run, job.target)
    result = run.result
    assert result is not None
    shared = shared_prompt(run, run.record.system)
    answer_format = as_measured(run.record).answer_format
    constraint = answer_format.constraint_for(()) if answer_format else None
    schema = constraint.json_schema if constraint else None
    stops = _run_on_stops(run)
    with _creating(job.target, is_folder=True) as path:
        if job.converter is not None:
            path.mkdir()
            text = _modelfile(run, shared.messages, stops)
            (path / "Modelfile").write_text(text, encoding="utf-8")
            job.converter.convert(run.folder.model, path / GGUF_FILE)
        else:
            is_adapter = job.form == "adapter"
            _copy_model(run.folder.model, path, adapter=is_adapter)
            card = model_card(
                _training(run, answer_format),
                result,
                shared,
                adapter=is_adapter,
                has_schema=schema is not None,
                stops=stops,
                is_calibrated=(run.folder.path / CALIBRATION).exists(),
            )
            (path / "README.md").write_text(card, encoding="utf-8")
            RunFolder(path).write(exported.FILE, exported_of(run, shared).to_dict())
        if schema is not None:
            text = json.dumps(json.loads(schema), indent=2, ensure_ascii=False) + "\n"
            (path / limits.SCHEMA_FILE).write_text(
                text, encoding="utf-8", errors="backslashreplace"
            )

    notes = limits.left_behind(
        result, is_constrained=answer_format is not None, thinking_budget=forced_budget(run)
    )
    if shared.messages:
        place = "README.md" if job.converter is None else "Modelfile"
        notes.append(f"Ask it greedily, with the prompt that it was trained with. See its {place}.")
    if shared.start_by_kind and job.converter is None:
        notes.append(f"{exported.FILE} has the messages that each kind's tasks began with.")
    if run.record.reading.has_calls:
        notes.append(limits.CALLS_ADVICE)
    if schema is not None:
        notes.append(limits.SCHEMA_ADVICE)
    return Written(job.target, notes=notes)


def _training(run: Run, answer_format: AnswerFormat | None) -> Training:
    settings, reading = run.training_settings, run.record.reading
    has_no_prompts = reading.images and reading.prompt is None
    return Training(
        base_model=run.record.model,
        method=settings.method,
        lora_rank=settings.lora,
        max_tokens=settings.max_tokens,
        prompt_template=settings.prompt_template or (QUESTION if has_no_prompts else None),
        checker=run.record.checker,
        command=run.record.made_by,
        measure=run.record.measure,
        strategy=run.record.strategy or "once",
        constraint=answer_format.description if answer_format else None,
        has_calls=run.record.reading.has_calls,
        thinking_budget=forced_budget(run),
        has_images=was_shown_images(str(run.folder.path)),
    )


def _require_free(target: Path, *, is_folder: bool) -> None:
    with writing(target):
        is_empty_folder = is_folder and target.is_dir() and not any(target.iterdir())
        if target.exists() and not is_empty_folder:
            raise InputError(f"{target} already exists. Remove it, or choose another --out.")


@contextmanager
def _creating(target: Path, *, is_folder: bool) -> Iterator[Path]:
    real = real_path(target)
    with writing(target):
        real.parent.mkdir(parents=True, exist_ok=True)
    with atomically(real, shared_folder=True, shown_as=target) as path:
        yield path
        _require_free(target, is_folder=is_folder)  # Something may have been put there since.


def _write_rows(
    rows: Callable[[Iterable[Group]], Iterator[dict[str, Any]]], run: Run, target: Path
) -> Written:
    """Of a training run, only attempts at training tasks, so that no held-out task leaks."""
    folder = run.folder
    phase = "train" if run.is_trained else PHASE
    tools = {"tools": run.record.tools} if run.record.tools else {}
    written = 0
    with folder.database() as database, _creating(target, is_folder=False) as path:
        groups = (
            group for step in database.counts(phase) for group in database.groups(phase, step)
        )
        with path.open("w", encoding="utf-8") as file:
            for row in rows(groups):
                file.write(json.dumps(row | tools, ensure_ascii=False) + "\n")
                written += 1
        if not written:
            raise InputError(
                f"{folder.path} has nothing to export: chat needs a right attempt, which a checker "
                "that scores beyond 1 never gives, and pairs need attempts at one task that scored "
                "differently."
            )
    return Written(target, written)


def _copy_model(model: Path, target: Path, *, adapter: bool) -> None:
    left_out = ("adapter", "config.json", "model*.safetensors*") if adapter else ("adapter",)
    _copy_files(model, target, left_out)
    if adapter:
        _copy_files(model / "adapter", target)


def _copy_files(source: Path, target: Path, left_out: Sequence[str] = ()) -> None:
    """Unlike `shutil.copytree`, without their modes: a read-only run gives an ordinary copy."""
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        if any(path.match(pattern) for pattern in left_out):
            continue
        if path.is_dir():
            _copy_files(path, target / path.name)
        else:
            shutil.copyfile(path, target / path.name)


def _run_on_stops(run: Run) -> list[str]:
    """Empty, unless the run's replies were measured only as far as a run-on."""
    specs, labels = run.built_in, run.record.labels
    if len(specs) != len(run.checker):  # A checker of the user's own may read all of a reply.
        return []
    with run.folder.database() as database:
        groups = [
            group
            for phase in ("validation", "after")
            for step in list(database.counts(phase))[-1:]
            for group in database.groups(phase, step)
        ]
    if not all(stops_at_run_on(specs, labels, group.task) for group in groups):
        return []
    return run_on_stops(attempt.reply for group in groups for attempt in group.attempts)


def _modelfile(run: Run, shared: Sequence[Message], stops: Sequence[str]) -> str:
    """`shared` is what goes before every question."""
    from etude.engine.weights.loading import load_chat, load_context

    settings = run.training_settings
    model = str(run.folder.model)
    assert isinstance(settings.chat_template_kwargs, dict) and settings.max_tokens is not None
    chat = load_chat(model, settings.chat_template_kwargs)
    tasks = run.tasks("train", "validation", "test")
    longest = heapq.nlargest(20, tasks, key=lambda task: sum(len(m.text) for m in task.messages))
    prompt_tokens = max((len(chat.encode(task.messages)) for task in longest), default=0)
    return modelfile(
        GGUF_FILE,
        chat.render,
        system="\n\n".join(m.text for m in shared if m.role == "system") or None,
        examples=[message for message in shared if message.role != "system"],
        stops=[*chat.stop_texts(), *stops],
        added_start=chat.added_start(),
        max_tokens=settings.max_tokens,
        context=context_for(prompt_tokens, settings.max_tokens, load_context(model)),
    )
