"""The settings of `research`."""

from pydantic import Field

from etude.config.common import ConnectionSettings, SandboxSettings
from etude.config.values import ModelName
from etude.embed.encoder import DEFAULT_EMBEDDER
from etude.embed.reranker import DEFAULT_RERANKER
from etude.strategies.research.running import Budget


class ResearchSettings(ConnectionSettings, SandboxSettings):
    heading = "Search and budget"
    essential = ("model", "base_url")

    model: ModelName = ""
    """A name on Hugging Face, a folder or a run. With --base-url, the endpoint's name for it. By
    default SmolLM2-1.7B-Instruct."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)
    """The longest reply. By default 512, or 2,048 with thinking or an endpoint."""
    search_results: int = Field(4, ge=1, le=50)
    """Passages that a search gives."""
    embedder: ModelName = Field(DEFAULT_EMBEDDER, min_length=1)
    """The sentence-transformers model of the search, or none."""
    reranker: ModelName = Field(DEFAULT_RERANKER, min_length=1)
    """The cross-encoder that orders the 20 best passages of a search again, or none."""
    max_searches: int = Field(Budget.searches, ge=1, le=10_000)
    """The most searches that the program may make."""
    max_calls: int = Field(Budget.calls, ge=1, le=10_000)
    """The most calls of the model that it may make."""
    minutes: float = Field(Budget.minutes, gt=0, le=100_000)
    """The time that it may take, with those calls."""
    code_timeout: float = Field(10, gt=0, le=100_000)
    """Seconds that it may compute between two requests."""
