"""What a commit of a search's record holds. Anyone may have written it, so all of it is checked."""

import time
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FORMAT = 1
WORKER = "etude"
"""The account of all that etude's own workers publish."""
LONGEST_DESCRIPTION, MOST_SETTINGS, LARGEST_SCORE = 10_000, 100, 1e100

Value = bool | int | float | str
Changes = dict[str, Value]
"""The settings that differ from a search's defaults."""
Kind = Literal[
    "setup", "claim", "result", "insight", "hypothesis", "verification", "endorsement", "report"
]
Finding = Literal["confirmed", "partial", "failed"]
Status = Literal["finished", "stopped", "failed"]
Site = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
"""Names a search folder. The workers of one machine share theirs."""
Number = Annotated[float, Field(ge=-LARGEST_SCORE, le=LARGEST_SCORE)]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Setup(_Stored):
    """What all the trials of a search share.

    Attributes:
        site: The folder that began it, where the last run is made.
        digests: Of the tasks, the checker and each setting that was given.
        model: That which etude chose, if none was named.
        clusters: A number for each validation task, which related ones share.
    """

    site: Site
    digests: dict[str, str]
    model: str | None = None
    trial_minutes: float = Field(gt=0, le=1e6)
    clusters: list[Annotated[int, Field(ge=0, le=10**9)]] = Field(min_length=1)


class Trial(_Stored):
    """A run of one of etude's workers. In a claim, it has no status yet.

    Attributes:
        run: Its folder, within that of the site.
        error: The type of the error that it failed with. The message may quote a task, so that
            stays with the run.
        used: The values that the settings of the search had, also where they were left open.
        scores: Of each validation task, at its best step.
        unscored: The places among those of replies that were cut off or not judged.
        curve: The seconds of training and the mean score, at each validation.
        is_graded: Whether scores say more than right or wrong.
    """

    site: Site
    run: str = Field(pattern=r"^(trials/[0-9a-f]{12}|final)$")
    seed: int
    minutes: float = Field(gt=0, le=1e6)
    status: Status | None = None
    error: str = ""
    seconds: float = Field(0, ge=0, le=1e9)
    used: Changes = {}
    scores: list[Number] = []
    unscored: list[int] = []
    curve: list[tuple[Number, Number]] = []
    is_graded: bool = False


class Contribution(_Stored):
    """`metric` is a mean score on the validation tasks, so more is better."""

    format: Literal[1] = 1
    kind: Kind
    account: str = Field(WORKER, pattern=r"^[^\x00-\x1f\x7f]{1,100}$")
    description: str = Field(min_length=1, max_length=LONGEST_DESCRIPTION)
    time: float = Field(default_factory=time.time)
    metric: Number | None = None
    settings: Changes = Field({}, max_length=MOST_SETTINGS)
    verdict: Finding | None = None
    trial: Trial | None = None
    setup: Setup | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if (self.kind == "setup") != (self.setup is not None):
            raise ValueError("only a setup describes the search")
        if self.kind == "claim" and self.trial is None:
            raise ValueError("a claim names its trial")
        return self


@dataclass(frozen=True)
class Node:
    """A contribution in its place in the graph."""

    id: str
    parents: tuple[str, ...]
    content: Contribution
