"""Keeps a search's disk bounded."""

from etude.core.files import remove, writing
from etude.experience.searching.overview import Overview
from etude.store.run import CHECKPOINTS
from etude.store.search_folder import FINAL, SearchFolder


def drop_weights(folder: SearchFolder, overview: Overview, keep: int) -> None:
    """A published trial needs no checkpoint, and only this folder's best ones keep their models."""
    site = folder.state().site
    metrics = {
        trial.run: node.content.metric
        for node in overview.trials
        if (trial := node.content.trial) and trial.site == site and trial.run != FINAL
    }
    scored = {name: metric for name, metric in metrics.items() if metric is not None}
    best = sorted(scored, key=scored.__getitem__, reverse=True)[:keep]
    with folder.lock("weights"):
        for name in metrics:
            run = folder.run(name)
            if not run.is_locked():  # The user may be training it further.
                with writing(run.path):
                    remove(run.path / CHECKPOINTS)
                    if name not in best:
                        remove(run.model)
