"""What the report and the web app make their pages with."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from etude.core.commands import for_shell
from etude.core.credentials import masked
from etude.core.text import duration


def asset(name: str) -> str:
    return (files("etude.reporting") / "assets" / name).read_text("utf-8")


def offline_page(template: str | jinja2.Template, script: str, **values: Any) -> str:
    """One file with its style and its `script`, which is the only one that may run in it."""
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    found = environment().get_template(template)
    return found.render(values, style=asset("style.css"), script=script, script_hash=script_hash)


@cache
def environment(*more_packages: str) -> jinja2.Environment:
    """For the templates in each package's `assets`. All that they show is escaped."""
    packages = (*more_packages, "etude.reporting")
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name, "assets") for name in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {
        "share": "{:.1%}".format,
        "count": "{:,}".format,
        "points": _points,
        "signed": _signed,
        "masked": lambda value: masked(str(value)),
        "milliseconds": lambda seconds: f"{1000 * seconds:,.1f} ms",
        "duration": duration,
        "as_command": lambda words: for_shell(["etude", *words]),
    }
    return made


def _points(gain: Any) -> str:
    ends = gain if isinstance(gain, dict) else vars(gain)
    return f"{100 * ends['value']:+.1f} ({100 * ends['low']:+.1f} to {100 * ends['high']:+.1f})"


def _signed(gain: dict[str, float]) -> str:
    return f"{gain['value']:+.3f} ({gain['low']:+.3f} to {gain['high']:+.3f})"
