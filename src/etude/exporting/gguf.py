"""GGUF, through llama.cpp's own converter."""

import subprocess
import sys
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from etude.core.errors import EtudeError, InputError
from etude.core.paths import as_path

SCRIPT = "convert_hf_to_gguf.py"
TYPES = ("f16", "bf16", "f32", "q8_0")


def find_converter(given: str | PathLike[str] | None) -> Path:
    if given is None:
        raise InputError(
            "GGUF needs llama.cpp's converter. Clone https://github.com/ggml-org/llama.cpp and "
            "give its folder with --converter."
        )
    path = as_path(given)
    script = path / SCRIPT if path.is_dir() else path
    if not script.is_file():
        raise InputError(
            f"There is no {script}. --converter takes a clone of llama.cpp, or its {SCRIPT}."
        )
    return script


@dataclass(frozen=True)
class Converter:
    script: Path
    python: str | None
    """What runs the script. By default this Python."""
    number_type: str

    def convert(self, model: Path, target: Path) -> None:
        command = [self.python or sys.executable, str(self.script.resolve()), str(model.resolve())]
        command += ["--outfile", str(target.resolve()), "--outtype", self.number_type]
        try:
            ran = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise InputError(f"Cannot run the converter with {self.python}: {error}") from None
        if ran.returncode or not target.is_file():
            errors = ran.stderr.strip().splitlines()
            reason = errors[-1][:500] if errors else "It wrote no file."
            if "No module" in reason:
                reason += " Install that, or name a Python that has it with --converter-python."
            raise EtudeError(f"llama.cpp's converter failed. {reason}")
