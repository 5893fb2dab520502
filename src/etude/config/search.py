"""The settings of `search`: those of `train`, and a few of its own."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from etude.config.base import Settings, Tag, flag
from etude.config.merging import as_names
from etude.config.train import TrainSettings
from etude.config.values import as_name
from etude.core.credentials import secrets_by_shape
from etude.experience.searching.space import USUAL

VARIABLE = (
    *USUAL,
    *("model", "system", "list_labels", "strategy", "search_results"),
    *("lora", "lora_alpha", "four_bit", "steps", "warmup_steps", "max_grad_norm", "weight_decay"),
    *("max_tokens", "min_tokens", "thinking_budget", "clip", "clip_high"),
    *("augment", "learn_from_reference"),
)
"""The others would change the tasks or their scores, so trials could not be compared."""
MOST_VALUES, MOST_TRIALS = 100, 5000


def parsed_value(text: str) -> Any:
    """A number or a switch, or else the text."""
    for read in (int, float, lambda word: json.loads(word.lower())):
        try:
            if isinstance(value := read(text), bool | int | float):
                return value
        except (ValueError, RecursionError):
            continue
    return text.strip()


def _as_choices(given: Any) -> Any:
    """From a table of lists, or from texts like `lr` and `samples=4,8`."""
    table: dict[str, Any] = {}
    if isinstance(given, Mapping):
        table = dict(given)
    elif isinstance(given, str | list | tuple):
        for text in [given] if isinstance(given, str) else given:
            names, _, values = str(text).partition("=")
            for name in names.split(","):
                listed = [parsed_value(each) for each in values.split(",") if each.strip()]
                table.setdefault(name.strip().lstrip("-"), []).extend(listed)
    else:
        raise ValueError("must be like lr or samples=4,8")
    choices = {}
    for name, listed in as_names(table).items():
        if name not in VARIABLE:
            raise ValueError(f"a search can vary only {', '.join(VARIABLE)}")
        choices[name] = list(listed) if isinstance(listed, list | tuple | range) else [listed]
        if not (choices[name] or name in USUAL):
            raise ValueError(f"give the values for {flag(name)}, as in {name}=A,B")
        if len(choices[name]) > MOST_VALUES:
            raise ValueError(f"a setting may have {MOST_VALUES} values at most")
    return choices


def as_remote(value: Any) -> Any:
    if isinstance(value, str) and any(secrets_by_shape(value)):
        raise ValueError("must hold no password. Use an SSH key, or Git's credential helper")
    return as_name(value)


Remote = Annotated[str, BeforeValidator(as_remote), Field(min_length=1)]


class RemoteSettings(Settings):
    heading = "The search"

    remote: Annotated[Remote | None, Tag.SECRET] = None
    """A Git repository through which machines share the record: a URL, or a path."""


class SearchingSettings(RemoteSettings):
    trials: int | None = Field(None, ge=1, le=MOST_TRIALS)
    """End the trials after so many, with that of the defaults, even if there is time for more."""
    trial_minutes: float | None = Field(None, gt=0, le=1_000_000)
    """The time for each trial. By default a fifteenth of --minutes, and less beyond an hour."""
    vary: Annotated[list[str] | dict[str, Any], BeforeValidator(_as_choices)] = {}
    """A setting to vary, as in lr, or with its values, as in lora=0,16. Repeat it for several. By
    default the method, the learning rate, the batch and the supervised start."""
    algorithm: Literal["attention", "random"] = "attention"
    """attention changes one setting of a promising trial. random draws all of them anew."""
    keep_models: int = Field(2, ge=0)
    """How many of the best trials keep their weights, beside the last run."""


class SearchSettings(SearchingSettings, TrainSettings):
    heading = "The search"
    essential = ("model", "minutes", "trials", "vary")

    minutes: Annotated[float, Tag.RESUMABLE] = Field(60, gt=0, le=1_000_000)
    """The time for the whole search. Two fifths of it go to the last run."""

    @property
    def choices(self) -> dict[str, list[Any]]:
        """`vary`, which validation has made a dict."""
        assert isinstance(self.vary, dict)
        return self.vary
