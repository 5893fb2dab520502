"""The commands. Each is a call of the function of the same name."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import etude
from etude.cli.flags import with_flags
from etude.cli.frame import (
    IMPROVING,
    MEASURING,
    PREPARING,
    TRAINING,
    USING,
    Json,
    Switch,
    Tasks,
    app,
    show,
    source,
)
from etude.cli.progress import showing_progress
from etude.config.evaluate import AuditSettings, EvalFlags, GradeSettings, ProbeSettings
from etude.config.improve import EvolveSettings, RememberSettings
from etude.config.predict import CalibrateSettings, PredictSettings, ScreenSettings, ServeSettings
from etude.config.research import ResearchSettings
from etude.config.train import CheckpointSettings, DistillSettings, PreferSettings, TrainSettings
from etude.core.text import printable

Callbacks = Annotated[list[str] | None, Parameter(group=CheckpointSettings.heading)]


@app.command(group=TRAINING, sort_key=0)
@with_flags(TrainSettings)
def train(
    *tasks: Tasks,
    checker: list[str] | None = None,
    test: list[str] | None = None,
    callbacks: Callbacks = None,
    out: Path | None = None,
    resume: Switch = False,
    estimate: Switch = False,
    config: Path | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Train a model by reinforcement learning on checked attempts (RLVR), and measure the gain.

    Args:
        tasks: Files of prompts and answers: CSV, TSV, JSON, JSONL, Parquet or xlsx. Or hf:NAME,
            or gym:NAME. With none, those of a run in --model, or a built-in task.
        checker: number, math, exact, set, entities, hits, f1, choice, json, regex, regex:PATTERN,
            python-tests, stdio, sql, command:PROGRAM, judge, judge:RUBRIC, reward-model:NAME,
            reward or file.py:function. Repeat it to combine several, as in exact@2, or with
            @required, @penalty or @watched; or to give each kind of task its own, as in
            sums=number. By default it is chosen from the answers.
        test: Tasks to evaluate on; repeat it for several files. By default some are held out.
        callbacks: file.py:function, which is called with each step and its attempts, and returns
            True to end the training. Repeat it for several.
        out: The run folder. By default a new one under runs/.
        resume: Continue the run in --out, or else the newest under runs/.
        estimate: Only try a few tasks and steps, and show the plan, its time and its memory.
        config: A TOML file with any of these settings. Flags override it.
    """
    settings["estimate"] = estimate
    with showing_progress() as progress:
        result = etude.train(
            source(tasks),
            checker=checker,
            test=source(test),
            callbacks=callbacks,
            out=out,
            resume=resume,
            config=config,
            progress=progress,
            **settings,
        )
    show(result, as_json)


@app.command(group=TRAINING, sort_key=1)
@with_flags(DistillSettings)
def distill(
    *tasks: Tasks,
    checker: list[str] | None = None,
    test: list[str] | None = None,
    callbacks: Callbacks = None,
    out: Path | None = None,
    resume: Switch = False,
    config: Path | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Fine-tune a model on given replies or plain text (SFT), and measure the gain.

    Args:
        tasks: Files of prompts and replies; a run, for its right attempts; tasks for a --teacher
            to attempt; or documents (.txt, .md, .rst) and folders of them.
        checker: As for train.
        test: As for train.
        callbacks: As for train.
        out: The run folder. By default a new one under runs/.
        resume: Continue the run in --out, or else the newest under runs/.
        config: A TOML file with any of these settings. Flags override it.
    """
    with showing_progress() as progress:
        result = etude.distill(
            source(tasks),
            checker=checker,
            test=source(test),
            callbacks=callbacks,
            out=out,
            resume=resume,
            config=config,
            progress=progress,
            **settings,
        )
    show(result, as_json)


@app.command(group=TRAINING, sort_key=2)
@with_flags(PreferSettings)
def prefer(
    *tasks: Tasks,
    checker: list[str] | None = None,
    test: list[str] | None = None,
    callbacks: Callbacks = None,
    out: Path | None = None,
    resume: Switch = False,
    config: Path | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Teach a model to prefer the better of two replies (DPO), and measure the gain.

    Args:
        tasks: Files with a prompt, a chosen and a rejected reply in each row; or a run, for the
            best and the worst attempt of each of its groups.
        checker: As for train.
        test: As for train.
        callbacks: As for train.
        out: The run folder. By default a new one under runs/.
        resume: Continue the run in --out, or else the newest under runs/.
        config: A TOML file with any of these settings. Flags override it.
    """
    with showing_progress() as progress:
        result = etude.prefer(
            source(tasks),
            checker=checker,
            test=source(test),
            callbacks=callbacks,
            out=out,
            resume=resume,
            config=config,
            progress=progress,
            **settings,
        )
    show(result, as_json)


@app.command(group=IMPROVING, sort_key=0)
@with_flags(RememberSettings)
def remember(
    *tasks: Tasks,
    checker: list[str] | None = None,
    test: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Give a frozen model a memory of graded tasks as few-shot examples, and measure the gain.

    Args:
        tasks: As for train.
        checker: As for train.
        test: As for train.
        out: The run folder. If it holds this job, that goes on.
        resume: Continue the run in --out, or else the newest under runs/.
    """
    with showing_progress() as progress:
        result = etude.remember(
            source(tasks),
            checker=checker,
            test=source(test),
            out=out,
            resume=resume,
            progress=progress,
            **settings,
        )
    show(result, as_json)


@app.command(group=IMPROVING, sort_key=1)
@with_flags(EvolveSettings)
def evolve(
    *tasks: Tasks,
    checker: list[str] | None = None,
    test: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Improve a frozen model's system prompt, or any other text, under a budget of calls.

    Args:
        tasks: As for train. With no answers and no checker, a judge compares replies. With no
            tasks, it compares the texts that --goal asks for.
        checker: As for train.
        test: As for train.
        out: The run folder. If it holds this job, that goes on.
        resume: Continue the run in --out, or else the newest under runs/.
    """
    with showing_progress() as progress:
        result = etude.evolve(
            source(tasks),
            checker=checker,
            test=source(test),
            out=out,
            resume=resume,
            progress=progress,
            **settings,
        )
    show(result, as_json)


@app.command(group=TRAINING, sort_key=3)
def recipe(
    file: Path, /, *, out: Path | None = None, resume: Switch = False, as_json: Json = False
) -> None:
    """Run a chain of stages, each from the model of the one before.

    Args:
        file: A TOML file of stages: text, distill, prefer, train and evaluate.
        out: The folder for the stages' runs. By default a new one under runs/.
        resume: Continue the recipe in --out, or else the newest under runs/.
    """
    with showing_progress() as progress:
        result = etude.recipe(file, out=out, resume=resume, progress=progress)
    show(result, as_json)


@app.command(group=MEASURING, sort_key=0)
@with_flags(EvalFlags)
def eval(
    *tasks: Tasks,
    checker: list[str] | None = None,
    out: Path | None = None,
    resume: Switch = False,
    estimate: Switch = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Measure a local model, a run or an OpenAI-compatible endpoint.

    Args:
        tasks: As for train. If --model is a run, by default its held-out tasks.
        checker: As for train. By default the run's, or else chosen from the answers.
        out: The folder for the attempts. If it holds this evaluation, that goes on.
        resume: Continue the evaluation in --out, or else the newest under runs/.
        estimate: Only say how many requests and tokens it would take.
    """
    settings |= {"checker": checker, "out": out, "resume": resume, "estimate": estimate}
    with showing_progress() as progress:
        result = etude.eval(source(tasks), progress=progress, **settings)
    show(result, as_json)


@app.command(group=MEASURING, sort_key=1)
@with_flags(GradeSettings)
def grade(
    file: str,
    /,
    *,
    checker: list[str] | None = None,
    out: Path | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Judge replies that exist already, with no model.

    Args:
        file: Rows with a reply and, for most checkers, an answer.
        checker: As for train. By default it is chosen from the answers.
        out: A file for the rows with their verdicts.
    """
    with showing_progress() as progress:
        result = etude.grade(file, checker=checker, out=out, progress=progress, **settings)
    show(result, as_json)


@app.command(group=MEASURING, sort_key=2)
def compare(before: str, after: str | None = None, /, *more: str, as_json: Json = False) -> None:
    """Say whether one run is better than another, task by task.

    Args:
        before: An evaluation, a training run or a file from grade. Join several seeds with commas.
        after: The other side. Without it, a training run is compared with its own start.
        more: Further sides, for a table of each beside the first.
    """

    def runs(side: str) -> list[str]:
        return [side] if Path(side).exists() else [name for name in side.split(",") if name]

    others = [runs(side) for side in (after, *more) if side is not None]
    show(etude.compare(runs(before), *others), as_json)


@app.command(group=MEASURING, sort_key=2.5, name="runs")
def list_runs(folder: Path | None = None, /, *, as_json: Json = False) -> None:
    """List runs with their status, data, model, gain and time.

    Args:
        folder: Where to look, at any depth. By default runs/.
    """
    show(etude.list_runs(folder), as_json)


@app.command(group=TRAINING, sort_key=9)
def ui(folder: Path | None = None, /, *, port: int = 8642) -> None:
    """Open a web app that trains, watches, tries and reviews runs.

    Args:
        folder: Holds your files and runs. The app reads nothing outside it. By default this one.
        port: On 127.0.0.1. 0 takes any free one.
    """
    etude.ui(folder, port=port)


@app.command(group=PREPARING, sort_key=0)
@with_flags(AuditSettings)
def audit(
    first: Tasks,
    /,
    *more: Annotated[str, Parameter(show=False)],
    checker: list[str] | None = None,
    test: list[str] | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Find what the checker would wrongly reward, and what is wrong with the tasks.

    Args:
        first: As for train.
        checker: As for train.
        test: A file of test tasks, to look for overlap with.
    """
    with showing_progress() as progress:
        result = etude.audit(
            source([first, *more]),
            checker=checker,
            test=source(test),
            progress=progress,
            **settings,
        )
    show(result, as_json)


@app.command(group=MEASURING, sort_key=3)
@with_flags(ProbeSettings)
def probe(
    name: str,
    questions: str | None = None,
    /,
    *,
    out: Path | None = None,
    resume: Switch = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Measure what else a model can do, or what else training changed, against a control.

    Args:
        name: memory, icl, prefill, covert, reversal, spatial or medical.
        questions: For the last two, a file. Without one, spatial draws scenes.
        out: The run folder. If it holds this probe, that goes on.
        resume: Continue the probe in --out, or else the newest under runs/.
    """
    with showing_progress() as progress:
        result = etude.probe(name, questions, out=out, resume=resume, progress=progress, **settings)
    show(result, as_json)


@app.command(group=MEASURING, sort_key=4)
def report(run: Path, /, *, out: Path | None = None, as_json: Json = False) -> None:
    """Write one HTML file about a run, finished or not.

    Args:
        run: Any run folder.
        out: The file. By default report.html in the run folder.
    """
    show(etude.report(run, out=out), as_json)


@app.command(group=USING, sort_key=4)
def trust(run: Path, /, *, as_json: Json = False) -> None:
    """Approve the code, endpoints and variables that someone else's run names.

    Args:
        run: A run folder, or the folder of a recipe or of several strategies.
    """
    show(etude.trust(run), as_json)


@app.command(group=PREPARING, sort_key=9)
def doctor(
    *, model: str | None = None, device: str = "auto", dtype: str = "auto", as_json: Json = False
) -> None:
    """Show what this machine can do, and try the device and every fast path on it.

    Args:
        model: The model to try them with. By default a tiny random one.
        device: auto, cpu, cuda or mps.
        dtype: auto, float32 or bfloat16.
    """
    with showing_progress() as progress:
        result = etude.doctor(model=model, device=device, dtype=dtype, progress=progress)
    show(result, as_json)


@app.command(group=USING, sort_key=0)
@with_flags(PredictSettings)
def predict(
    run: Path,
    file: str,
    /,
    *,
    out: Path | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Add a trained model's answers to a file of prompts.

    Args:
        run: A finished run.
        file: The rows to answer. It is not changed.
        out: The copy with the answers. By default beside the file, as NAME-predicted.
    """
    with showing_progress() as progress:
        result = etude.predict(run, file, out=out, progress=progress, **settings)
    show(result, as_json)


@app.command(group=USING, sort_key=2)
@with_flags(CalibrateSettings)
def calibrate(
    run: Path,
    /,
    *tasks: Tasks,
    checker: list[str] | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Fit the chance that a run's answer is right, and a threshold to abstain below.

    Args:
        run: A finished run. Its held-out tasks and its server's feedback are used.
        tasks: More tasks that it did not learn from. The run keeps them for later calibrations.
        checker: As for train. By default the run's.
    """
    with showing_progress() as progress:
        result = etude.calibrate(run, source(tasks), checker=checker, progress=progress, **settings)
    show(result, as_json)


@app.command(group=PREPARING, sort_key=1)
@with_flags(ScreenSettings)
def screen(
    file: str,
    /,
    *,
    model: str | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Fit and measure a detector of ill-posed questions.

    Args:
        file: Rows with a question, and a column that says whether it can be answered.
        model: A local model or a run. A run keeps the detector, and its server reports ill_posed.
    """
    with showing_progress() as progress:
        result = etude.screen(file, model=model, progress=progress, **settings)
    show(result, as_json)


@app.command(group=USING, sort_key=1)
@with_flags(ServeSettings)
def serve(
    run_or_model: str | None = None,
    /,
    *,
    out: Path | None = None,
    **settings: Any,
) -> None:
    """Serve a run, a model or an endpoint through OpenAI's chat API.

    A local model answers concurrent requests with continuous batching.

    Args:
        run_or_model: A run, which answers as it was measured, or a model. The same as --model.
        out: For a model that is no run, the folder for its feedback. By default under runs/.
    """
    model = settings.pop("model", None)
    if model and run_or_model:
        raise etude.InputError("Name the model once.")
    etude.serve(run_or_model or model, out=out, **settings)


@app.command(group=USING, sort_key=6)
@with_flags(ResearchSettings)
def research(
    question: str,
    /,
    *,
    documents: Path,
    plan: str = "quotes",
    out: Path | None = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Answer a question from documents, with a report that cites them.

    Args:
        question: What to find out.
        documents: A folder of .txt, .md and .rst files.
        plan: quotes, outline or brief; a file of numbered steps, which the model turns into a
            program; or a .py program.
        out: A new folder for the report and the program. By default under runs/.
    """
    with showing_progress() as progress:
        result = etude.research(
            question, documents=documents, plan=plan, out=out, progress=progress, **settings
        )
    show(result, as_json)


@app.command(group=USING, sort_key=7)
def board(*agents: str, port: int = 0, as_json: Json = False) -> None:
    """Serve a message board over MCP, on which your own agents talk and vote.

    Args:
        agents: Their names. Each gets a URL on loopback, and whoever has it speaks as that agent.
        port: By default any free one.
    """

    def announce(urls: dict[str, str]) -> None:
        lines = (printable(f"{name}  {url}") for name, url in urls.items())
        print(json.dumps({"urls": urls}) if as_json else "\n".join(lines), flush=True)

    etude.board(agents, port=port, on_ready=announce)


@app.command(group=USING, sort_key=3)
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
    """
    result = etude.export(
        run,
        to=to,
        out=out,
        converter=converter,
        converter_python=converter_python,
        gguf_type=gguf_type,
    )
    show(result, as_json)


@app.command(group=USING, sort_key=9)
def clean(
    *runs: Annotated[Path, Parameter(name="RUNS")],
    dry_run: Switch = False,
    yes: Switch = False,
    as_json: Json = False,
) -> None:
    """Free the disk of finished runs' checkpoints. Their models stay, but they cannot be resumed.

    Args:
        runs: Runs, or folders with runs in them. By default runs/. A run that is running or has
            not finished is left as it is.
        dry_run: Only say what would be deleted.
        yes: Do not ask first. It asks only on a terminal.
    """
    if not (dry_run or yes) and sys.stdin is not None and sys.stdin.isatty():
        planned = etude.clean(*runs, dry_run=True)
        if planned.cleaned:
            print(
                f"{planned}\nDelete those checkpoints? [y/N] ", end="", file=sys.stderr, flush=True
            )
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise etude.EtudeError("Nothing was deleted.")
            runs = tuple(each.run for each in planned.cleaned)
    show(etude.clean(*runs, dry_run=dry_run), as_json)
