"""What an attempt holds besides its reply and completions, as the store's JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from etude.core.attempt import Attempt
from etude.core.messages import Message, as_dicts
from etude.core.sampling import Completion
from etude.core.world import Ending, Episode

_PLAIN = ("opening", "failed_calls", "reward", "compactions", "trouble")


def details_of(attempt: Attempt) -> dict[str, Any]:
    """`asides` counts the stored completions, from the last, that are asides."""
    details: dict[str, Any] = {"asides": len(attempt.asides)} if attempt.asides else {}
    if (episode := attempt.episode) is not None:
        details["episode"] = {name: getattr(episode, name) for name in _PLAIN} | {
            "messages": as_dicts(episode.messages),
            "ending": episode.ending.value,
            "refined": episode.refined,
        }
    return details


def restored(reply: str, made: Sequence[Completion], details: Mapping[str, Any]) -> Attempt:
    own, episode = len(made) - details.get("asides", 0), None
    if (stored := details.get("episode")) is not None:
        episode = Episode(
            **{name: stored[name] for name in _PLAIN},
            messages=tuple(map(Message.from_dict, stored["messages"])),
            ending=Ending(stored["ending"]),
            refined=tuple(stored["refined"]),
        )
    return Attempt(reply, tuple(made[:own]), episode, tuple(made[own:]))
