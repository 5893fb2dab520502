"""Lets a person or an outside agent read a search's record, and add to it."""

import getpass
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from pydantic import ValidationError

from etude.config.base import validate
from etude.config.merging import as_names
from etude.config.search import VARIABLE, RemoteSettings, parsed_value
from etude.config.secrecy import refuse_secrets
from etude.config.train import TrainSettings
from etude.core.errors import EtudeError, InputError
from etude.core.progress import Progress
from etude.core.text import count, excerpt
from etude.experience.searching.overview import Overview
from etude.jobs.results import Contributed, Frontier
from etude.store.contribution import WORKER, Changes, Contribution
from etude.store.search_folder import SearchFolder
from etude.store.search_record import SearchRecord

KINDS = ("result", "insight", "hypothesis", "verification", "endorsement")
SHORTEST_ID = 4


def open_record(
    search: str | PathLike[str], remote: str | PathLike[str] | None, progress: Progress
) -> tuple[SearchRecord, Overview]:
    """With a remote, a new folder becomes a copy of its record."""
    folder, url = SearchFolder(search), validate(RemoteSettings, {"remote": remote}).remote
    is_new = url is not None and not folder.exists
    if is_new:
        folder.require_usable()
        folder.create()
    folder.require_search()
    record = SearchRecord(folder, url, progress.warn)
    try:
        if (root := record.join()) is None:
            raise InputError(f"No search has begun in {url or folder.path}.")
    except EtudeError:
        if is_new:
            folder.discard()
        raise
    overview = Overview.of(record, root)
    if record.unreadable:
        progress.warn(f"Left out {count(record.unreadable, 'commit')} that cannot be read.")
    return record, overview


def frontier(overview: Overview) -> Frontier:
    return Frontier(
        slots=overview.slots(),
        contributions=overview.entries(),
        effects=overview.effects(),
        defaults=overview.of_defaults[0][1].used if overview.of_defaults else {},
        is_graded=overview.is_graded,
        is_finished=overview.report is not None,
    )


def contribute(record: SearchRecord, overview: Overview, given: Mapping[str, Any]) -> Contributed:
    """`given` has the arguments of `etude.contribute`."""
    kind, metric, verdict = str(given["kind"]).strip().lower(), given["metric"], given["verdict"]
    named = [given["parents"]] if isinstance(given["parents"], str) else given["parents"] or []
    parents = list(dict.fromkeys(_find(overview, name) for name in named))
    account = given["account"] or getpass.getuser()
    if kind not in KINDS:
        raise InputError(f"The kinds are {', '.join(KINDS)}, and not {excerpt(kind)}.")
    if account == WORKER:
        raise InputError(f"The account {WORKER} is that of the workers. Give another --account.")
    if kind == "result" and metric is None:
        raise InputError("A result needs a --metric: its mean score on the validation tasks.")
    if metric is not None and kind not in ("result", "verification"):
        raise InputError("Only a result or a verification has a --metric.")
    if (kind == "verification") != (verdict is not None):
        raise InputError("A verification, and nothing else, has a --verdict.")
    if kind in ("verification", "endorsement") and len(parents) != 1:
        raise InputError(f"Name what this is the {kind} of, with one id in --parents.")
    try:
        content = Contribution.model_validate(
            {
                "kind": kind,
                "account": account,
                "description": str(given["description"]).strip().encode(errors="replace").decode(),
                "metric": metric,
                "settings": _changes(given["settings"]),
                "verdict": verdict.strip().lower() if isinstance(verdict, str) else verdict,
            }
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"The {fault['loc'][0]} cannot be used: {fault['msg'].lower()}.") from None
    if content.metric is not None and overview.measured and not overview.is_graded:
        _require_share(content.metric)
    node = record.publish(content, parents or [overview.root.id])
    return Contributed(node.id, kind, parents)


def _require_share(metric: float) -> None:
    if not 0 <= metric <= 1:
        raise InputError(f"This search's --metric runs from 0 to 1, so {metric:g} cannot be one.")


def _find(overview: Overview, name: str) -> str:
    start = str(name).strip().lower()
    found = [each for each in overview.graph.nodes if each.startswith(start)]
    if len(start) < SHORTEST_ID or len(found) != 1:
        raise InputError(
            f"{excerpt(start)} does not begin exactly one id. etude frontier lists them."
        )
    return found[0]


def _changes(given: Mapping[str, Any] | Sequence[str] | str | None) -> Changes:
    """From a table, or from texts like `lr=4e-5`."""
    if not isinstance(given, Mapping):
        pairs = [
            text.partition("=") for text in ([given] if isinstance(given, str) else given or ())
        ]
        if not all(equals for _, equals, _ in pairs):
            raise InputError("--settings must be like lr=4e-5.")
        given = {name.strip().lstrip("-"): parsed_value(value) for name, _, value in pairs}
    named = as_names(given)
    if unknown := named.keys() - set(VARIABLE):
        raise InputError(f"A search can vary only {', '.join(VARIABLE)}, and not {min(unknown)}.")
    refuse_secrets(named)
    settings = validate(TrainSettings, {"lora": 1} | named)  # The search may have an adapter.
    return {name: getattr(settings, name) for name in sorted(named)}
