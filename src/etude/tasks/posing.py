"""Reads questions that are marked as answerable or not."""

from dataclasses import dataclass

from scipy.cluster.hierarchy import DisjointSet

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import derive_seed
from etude.core.task import Task, column_key
from etude.core.text import excerpt
from etude.tasks.cells import as_text
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, load_prompts
from etude.tasks.sources import Source
from etude.tasks.splitting import cluster_ids, content_key

LEAST = 10
"""Groups with each label."""
MEANS_ILL = {"answerable": False, "well_posed": False, "unanswerable": True, "ill_posed": True}
TRUTH = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "0"), False
)


@dataclass(frozen=True)
class Question:
    text: str
    is_ill_posed: bool
    group: int
    """Counted from 0, in a seeded order."""


def read_questions(
    source: Source, prompt: str | None, label: str | None, group: str | None, progress: Progress
) -> list[Question]:
    """Related questions share a group. In a label column of another name, yes means ill-posed."""
    table, rows = load_prompts(
        source, Reading(Wanted(prompt, needs_answer=False, usual_images=())), progress
    )
    names, tasks = {column_key(name): name for name in table.names()}, [row for row in rows if row]
    label = column_key(label or next((name for name in MEANS_ILL if name in names), "answerable"))
    for name in filter(None, (label, group)):
        if column_key(name) not in names:
            raise InputError(
                f"{table.source} has no column {name!r}, only {str(list(names.values()))[1:-1]}. "
                "--label-column and --group-column name them."
            )

    def is_ill_posed(task: Task) -> bool:
        if (cell := as_text(task.fields.get(names[label])).casefold()) not in TRUTH:
            raise InputError(f"{task.origin}: {names[label]} is {excerpt(cell)}, not yes or no.")
        return TRUTH[cell] == MEANS_ILL.get(label, True)

    joined: DisjointSet = DisjointSet()
    first_of_cluster: dict[int, str] = {}
    for task, cluster in zip(tasks, cluster_ids(tasks), strict=True):
        joined.add(own := content_key(task))
        joined.merge(first_of_cluster.setdefault(cluster, own), own)
        if group and (cell := as_text(task.fields.get(names[column_key(group)]))):
            joined.add((cell,))
            joined.merge(own, (cell,))
    roots = [joined[content_key(task)] for task in tasks]
    order = {root: i for i, root in enumerate(sorted(set(roots), key=derive_seed))}
    found = [
        Question(t.prompt, is_ill_posed(t), order[r]) for t, r in zip(tasks, roots, strict=True)
    ]
    for side, word in ((True, "ill-posed"), (False, "answerable")):
        if len({each.group for each in found if each.is_ill_posed == side}) < LEAST:
            raise InputError(
                f"A detector needs {LEAST} unrelated {word} questions at the very least."
            )
    return found
