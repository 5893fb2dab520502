"""The settings of `predict`, `serve`, `calibrate` and `screen`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from etude.config.base import Settings, Tag
from etude.config.common import (
    AskSettings,
    ClientSettings,
    ComputeSettings,
    EnvSettings,
    Names,
    QuantizationSettings,
    TaskSettings,
)
from etude.config.constraints import ConstraintSettings
from etude.config.values import Size, Url, from_commas


class RunEndpointSettings(ClientSettings):
    heading = "Requests and endpoints"

    base_url: Annotated[Url | None, Tag.ENDPOINT, Tag.SECRET] = None
    """The OpenAI-compatible endpoint that has the run's model. By default the run's."""


class RivalSettings(Settings):
    heading = "Rival"

    rival: bool = True
    """For labels, answer with the run's rival or with its blend with the model, if the run chose
    that. Without this the model answers alone."""


class PredictSettings(
    RivalSettings,
    ConstraintSettings,
    EnvSettings,
    RunEndpointSettings,
    QuantizationSettings,
    ComputeSettings,
):
    essential = ("prompt_column", "prompt_template", "max_tokens", "ignore_calibration")

    prompt_column: str | None = None
    """The column with the prompts. By default as in the run."""
    prompt_template: Annotated[str | None, Tag.INHERITED, Tag.PROSE] = None
    """Builds each prompt from several columns. By default as in the run."""
    image_column: Names = []
    """The column with the images, or none. By default as in the run."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default the run's."""
    thinking_budget: int | None = Field(None, ge=0, le=1_000_000)
    """Close the model's thinking after this many tokens. 0 sets no limit. By default the run's."""
    ignore_calibration: bool = False
    """Give every answer, with no confidence, and without a calibration's guarantee."""


class ServeSettings(RivalSettings, AskSettings):
    heading = "Server"
    essential = ("host", "port", "api_key", "strategy")

    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on. 0.0.0.0 opens it to the network, which takes a key."""
    port: int = Field(8000, ge=0, le=65535)
    """0 takes any free one."""
    api_key: Annotated[str | None, Tag.SECRET] = Field(None, pattern=r"^[!-~]+$", repr=False)
    """What clients must send. By default ETUDE_API_KEY, which other users cannot see."""
    max_queue: int = Field(256, ge=1)
    """Replies that may be under way or waiting. Further requests get 429."""
    max_body: Annotated[int, Size(1)] = Field(4_000_000, ge=1)
    """The largest request, as in 4MB. A bare number is in bytes."""
    keep_replies: int = Field(100_000, ge=0)
    """How many of the latest replies can get feedback. With 0 none can, and nothing is stored."""
    store_replies: bool = False
    """Write clients' prompts and the replies to disk, unless a request has store: false. Without
    this, that takes store: true or feedback."""
    allow_no_key: bool = False
    """Listen beyond loopback with no API key, so that anyone who can reach the port may use it."""
    ignore_calibration: bool = False
    """Give every answer, with no confidence, and without a calibration's guarantee."""


class CalibrateSettings(
    QuantizationSettings,
    RivalSettings,
    ConstraintSettings,
    EnvSettings,
    RunEndpointSettings,
    TaskSettings,
    ComputeSettings,
):
    heading = "Calibration"
    essential = ("max_error", "signals")

    max_error: float | None = Field(None, gt=0, le=1)
    """Abstain so that at most this share of the answers is wrong. 1 never abstains. By default as
    in the last calibration."""
    signals: Annotated[
        list[Literal["logprob", "neighbours", "stated", "recall", "reflect", "vote"]],
        BeforeValidator(from_commas),
    ] = []
    """What to try. By default all that the model allows. stated, recall and reflect need a model
    that can say how sure it is, which a small one cannot."""
    limit: int | None = Field(None, ge=1)
    """Use a random sample of this many of the tasks."""
    budget: int | None = Field(None, ge=1)
    """The most calls to models. By default 2,000 beyond one attempt at each task."""
    forget: bool = False
    """Drop the tasks and the checker that earlier calibrations were given."""


class ScreenSettings(ComputeSettings):
    essential = ("prompt_column", "label_column", "group_column", "steer")

    prompt_column: str | None = None
    """The column with the questions."""
    label_column: str | None = None
    """A yes-or-no column. By default answerable, well_posed, unanswerable or ill_posed."""
    group_column: str | None = None
    """Rows with the same value here, such as a question and its altered twin, stay together."""
    steer: bool = False
    """Also fit a direction that makes the model ask for clarification. A run's server then steers
    the replies to questions that the detector flags, sound ones among them."""
