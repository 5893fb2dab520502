"""The commands. Each is a call of the function of the same name."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import etude
from etude.cli import printing
from etude.cli.frame import Flags, Json, Switch, app, show, source, with_progress
from etude.config.common import (
    AuditSettings,
    CalibrateSettings,
    EvalFlags,
    GradeSettings,
    PredictSettings,
    ProbeSettings,
    ScreenSettings,
    ServeSettings,
)
from etude.config.improve import EvolveSettings, RememberSettings
from etude.config.train import DistillSettings, PreferSettings, TrainSettings


@app.command
def train(
    *tasks: Annotated[str, Parameter(name="TASKS")],
    checker: list[str] | None = None,
    test: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    config: Path | None = None,
    as_json: Json = False,
    settings: Annotated[TrainSettings | None, Flags] = None,
) -> None:
    """Train a model on checked attempts, and measure it before and after.

    Args:
        tasks: Files of prompts and answers: CSV, TSV, JSON, JSONL, Parquet or xlsx. Or hf:NAME,
            or gym:NAME. With none, those of a run in --model, or a built-in task.
        checker: number, math, exact, f1, choice, json, regex, regex:PATTERN, python-tests,
            stdio, sql, command:PROGRAM, judge, judge:RUBRIC, reward or file.py:function.
            Repeat it to combine several, with weights as in exact@2, or to give each kind
            of task its own, as in sums=number. By default it is chosen from the answers.
        test: Tasks to evaluate on; repeat it for several files. By default some are held out.
        out: The run folder. By default a new one under runs/.
        resume: Continue the run in --out, or else the newest under runs/.
        config: A TOML file with any of these settings. Flags override it.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.train, source(tasks), checker=checker, test=source(test), out=out)
    result = with_progress(partial(call, resume=resume, config=config), settings)
    show(result, printing.train_summary, as_json)


@app.command
def distill(
    *tasks: Annotated[str, Parameter(name="TASKS")],
    checker: list[str] | None = None,
    test: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    config: Path | None = None,
    as_json: Json = False,
    settings: Annotated[DistillSettings | None, Flags] = None,
) -> None:
    """Teach a model given replies or plain text, and measure it before and after.

    Args:
        tasks: Files of prompts and replies; a run, for its right attempts; tasks for a --teacher
            to attempt; or documents (.txt, .md, .rst) and folders of them.
        checker: As for train.
        test: As for train.
        out: The run folder. By default a new one under runs/.
        resume: Continue the run in --out, or else the newest under runs/.
        config: A TOML file with any of these settings. Flags override it.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.distill, source(tasks), checker=checker, test=source(test), out=out)
    result = with_progress(partial(call, resume=resume, config=config), settings)
    show(result, printing.train_summary, as_json)


@app.command
def prefer(
    *tasks: Annotated[str, Parameter(name="TASKS")],
    checker: list[str] | None = None,
    test: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    config: Path | None = None,
    as_json: Json = False,
    settings: Annotated[PreferSettings | None, Flags] = None,
) -> None:
    """Teach a model to prefer the better of two replies, and measure it before and after.

    Args:
        tasks: Files with a prompt, a chosen and a rejected reply in each row; or a run, for the
            best and the worst attempt of each of its groups.
        checker: As for train.
        test: As for train.
        out: The run folder. By default a new one under runs/.
        resume: Continue the run in --out, or else the newest under runs/.
        config: A TOML file with any of these settings. Flags override it.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.prefer, source(tasks), checker=checker, test=source(test), out=out)
    result = with_progress(partial(call, resume=resume, config=config), settings)
    show(result, printing.train_summary, as_json)


@app.command
def remember(
    *tasks: Annotated[str, Parameter(name="TASKS")],
    checker: list[str] | None = None,
    test: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    as_json: Json = False,
    settings: Annotated[RememberSettings | None, Flags] = None,
) -> None:
    """Give a frozen model a memory of graded tasks, and measure it before and after.

    Args:
        tasks: As for train.
        checker: As for train.
        test: As for train.
        out: The run folder. If it holds this job, that goes on.
        resume: Continue the run in --out, or else the newest under runs/.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.remember, source(tasks), checker=checker, test=source(test), out=out)
    result = with_progress(partial(call, resume=resume), settings)
    show(result, printing.improvement_summary, as_json)


@app.command
def evolve(
    *tasks: Annotated[str, Parameter(name="TASKS")],
    checker: list[str] | None = None,
    test: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    as_json: Json = False,
    settings: Annotated[EvolveSettings | None, Flags] = None,
) -> None:
    """Improve a frozen model's system prompt, or any other text, under a budget of calls.

    Args:
        tasks: As for train. With no answers and no checker, a judge compares replies. With no
            tasks, it compares the texts that --goal asks for.
        checker: As for train.
        test: As for train.
        out: The run folder. If it holds this job, that goes on.
        resume: Continue the run in --out, or else the newest under runs/.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.evolve, source(tasks), checker=checker, test=source(test), out=out)
    result = with_progress(partial(call, resume=resume), settings)
    show(result, printing.improvement_summary, as_json)


@app.command
def recipe(
    file: Path, /, *, out: Path | None = None, resume: Switch = False, as_json: Json = False
) -> None:
    """Run a chain of stages, each from the model of the one before.

    Args:
        file: A TOML file of stages: text, distill, prefer, train and evaluate.
        out: The folder for the stages' runs. By default a new one under runs/.
        resume: Continue the recipe in --out, or else the newest under runs/.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.recipe, file, out=out, resume=resume)
    show(with_progress(call, None), printing.recipe_summary, as_json)


@app.command
def eval(
    *tasks: Annotated[str, Parameter(name="TASKS")],
    checker: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    estimate: Switch = False,
    as_json: Json = False,
    settings: Annotated[EvalFlags | None, Flags] = None,
) -> None:
    """Measure a local model, a run or an OpenAI-compatible endpoint.

    Args:
        tasks: As for train. If --model is a run, by default its held-out tasks.
        checker: As for train. By default the run's, or else chosen from the answers.
        out: The folder for the attempts. If it holds this evaluation, that goes on.
        resume: Continue the evaluation in --out, or else the newest under runs/.
        estimate: Only say how many requests and tokens it would take.
        as_json: Print the result as one JSON object.
    """
    given: dict[str, Any] = {"checker": checker, "out": out, "resume": resume, "estimate": estimate}
    call = partial(etude.eval, source(tasks), **given)
    show(with_progress(call, settings), printing.eval_summary, as_json)


@app.command
def grade(
    file: str,
    /,
    *,
    checker: list[str] | None = None,
    out: Path | None = None,
    as_json: Json = False,
    settings: Annotated[GradeSettings | None, Flags] = None,
) -> None:
    """Judge replies that exist already, with no model.

    Args:
        file: Rows with a reply and, for most checkers, an answer.
        checker: As for train. By default it is chosen from the answers.
        out: A file for the rows with their verdicts.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.grade, file, checker=checker, out=out)
    show(with_progress(call, settings), printing.grade_summary, as_json)


@app.command
def compare(before: str, after: str | None = None, /, *, as_json: Json = False) -> None:
    """Say whether one run is better than another, task by task.

    Args:
        before: An evaluation, a training run or a file from grade. Join several seeds with commas.
        after: The other side. Without it, a training run is compared with its own start.
        as_json: Print the result as one JSON object.
    """

    def runs(side: str) -> list[str]:
        return [side] if Path(side).exists() else [name for name in side.split(",") if name]

    result = etude.compare(runs(before), None if after is None else runs(after))
    show(result, printing.compare_summary, as_json)


@app.command
def audit(
    first: Annotated[str, Parameter(name="TASKS")],
    /,
    *more: Annotated[str, Parameter(show=False)],
    checker: list[str] | None = None,
    test: list[str] | None = None,
    as_json: Json = False,
    settings: Annotated[AuditSettings | None, Flags] = None,
) -> None:
    """Find what the checker would wrongly reward, and what is wrong with the tasks.

    Args:
        first: As for train.
        checker: As for train.
        test: A file of test tasks, to look for overlap with.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.audit, source([first, *more]), checker=checker, test=source(test))
    show(with_progress(call, settings), printing.audit_summary, as_json)


@app.command
def probe(
    name: str,
    /,
    *,
    out: Path | None = None,
    resume: Switch = False,
    as_json: Json = False,
    settings: Annotated[ProbeSettings | None, Flags] = None,
) -> None:
    """Measure what else a model can do, or what else training changed, against a control.

    Args:
        name: memory, icl, prefill or covert.
        out: The run folder. If it holds this probe, that goes on.
        resume: Continue the probe in --out, or else the newest under runs/.
        as_json: Print the result as one JSON object.
    """
    show(
        with_progress(partial(etude.probe, name, out=out, resume=resume), settings),
        printing.probe_summary,
        as_json,
    )


@app.command
def report(run: Path, /, *, out: Path | None = None, as_json: Json = False) -> None:
    """Write one HTML file about a run, finished or not.

    Args:
        run: Any run folder.
        out: The file. By default report.html in the run folder.
        as_json: Print the result as one JSON object.
    """
    show(etude.report(run, out=out), printing.written_summary, as_json)


@app.command
def trust(run: Path, /, *, as_json: Json = False) -> None:
    """Approve the code, endpoints and variables that someone else's run names.

    Args:
        run: A run folder, or the folder of a recipe or of several strategies.
        as_json: Print the result as one JSON object.
    """

    def summary(result: Any) -> str:
        if not result.approved:
            return f"{result.run} needs no further approval."
        return "\n  - ".join([f"{result.run} may now:", *result.approved])

    show(etude.trust(run), summary, as_json)


@app.command
def predict(
    run: Path,
    file: str,
    /,
    *,
    out: Path | None = None,
    as_json: Json = False,
    settings: Annotated[PredictSettings | None, Flags] = None,
) -> None:
    """Add a trained model's answers to a file of prompts.

    Args:
        run: A finished run.
        file: The rows to answer. It is not changed.
        out: The copy with the answers. By default beside the file, as NAME-predicted.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.predict, run, file, out=out)
    show(with_progress(call, settings), printing.predict_summary, as_json)


@app.command
def calibrate(
    run: Path,
    /,
    *tasks: Annotated[str, Parameter(name="TASKS")],
    checker: list[str] | None = None,
    as_json: Json = False,
    settings: Annotated[CalibrateSettings | None, Flags] = None,
) -> None:
    """Fit the chance that a run's answer is right, and a threshold to abstain below.

    Args:
        run: A finished run. Its held-out tasks and its server's feedback are used.
        tasks: More tasks that it did not learn from. The run keeps them for later calibrations.
        checker: As for train. By default the run's.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.calibrate, run, source(tasks), checker=checker)
    show(with_progress(call, settings), printing.calibrate_summary, as_json)


@app.command
def screen(
    file: str,
    /,
    *,
    model: str | None = None,
    as_json: Json = False,
    settings: Annotated[ScreenSettings | None, Flags] = None,
) -> None:
    """Fit and measure a detector of ill-posed questions.

    Args:
        file: Rows with a question, and a column that says whether it can be answered.
        model: A local model or a run. A run keeps the detector, and its server reports ill_posed.
        as_json: Print the result as one JSON object.
    """
    call = partial(etude.screen, file, model=model)
    show(with_progress(call, settings), printing.screen_summary, as_json)


@app.command
def serve(
    run_or_model: str | None = None,
    /,
    *,
    out: Path | None = None,
    settings: Annotated[ServeSettings | None, Flags] = None,
) -> None:
    """Serve a run, a model or an endpoint through OpenAI's chat API.

    Args:
        run_or_model: A run, which answers as it was measured, or a model. The same as --model.
        out: For a model that is no run, the folder for its feedback. By default under runs/.
    """
    options = settings.model_dump(exclude_unset=True) if settings else {}
    model = options.pop("model", None)
    if model and run_or_model:
        raise etude.InputError("Name the model once.")
    etude.serve(run_or_model or model, out=out, **options)


@app.command
def export(
    run: Path,
    /,
    *,
    to: str = "merged",
    out: Path | None = None,
    converter: Path | None = None,
    converter_python: str | None = None,
    gguf_type: str = "f16",
    as_json: Json = False,
) -> None:
    """Write a run's model or its attempts in a form that other tools take.

    Args:
        run: A training run or, for chat and pairs, an evaluation too.
        to: merged or adapter, with a model card; gguf, with an Ollama Modelfile; chat, the right
            attempts as JSONL; or pairs, preference pairs as JSONL.
        out: A new folder, or for JSONL a new file. By default under the run's exports/.
        converter: For gguf, a clone of llama.cpp.
        converter_python: The Python to run its converter with. By default this one.
        gguf_type: f16, bf16, f32 or q8_0.
        as_json: Print the result as one JSON object.
    """
    options: dict[str, Any] = {"converter": converter, "converter_python": converter_python}
    result = etude.export(run, to=to, out=out, gguf_type=gguf_type, **options)
    show(result, printing.written_summary, as_json)
