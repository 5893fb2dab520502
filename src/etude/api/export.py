"""`etude export`."""

from os import PathLike

from etude.jobs.export import execute, plan
from etude.jobs.results import Written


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

    Returns:
        The path and, for JSONL, the number of rows.

    Raises:
        InputError: The run has nothing in that form, or `out` already exists.
        EtudeError: The converter failed, or the files could not be written.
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
