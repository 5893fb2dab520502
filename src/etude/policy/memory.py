"""A run's case memory, as it is stored and as it is used."""

import asyncio
from collections.abc import Sequence

from etude.config.common import AskSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.text import count
from etude.embed.encoder import Encoder
from etude.experience.few_shot import FewShotRetriever, FixedExamples
from etude.experience.memory import Case, Memory
from etude.runs.run import Run, run_at
from etude.runs.weights import without_pickles
from etude.stats.linear import Logistic
from etude.store import fitted
from etude.store.feedback import Served, graded_in
from etude.store.run import FEEDBACK, MEMORY, RunFolder


def save_memory(folder: RunFolder, retriever: FewShotRetriever, embedder: str) -> None:
    memory = retriever.memory
    facts = {
        "embedder": embedder,
        "time_column": retriever.time_column,
        "answers_are_replies": retriever.answers_are_replies,
        "cases": [vars(case) for case in memory.cases],
    }
    arrays = {"cases": {"vectors": memory.vectors}}
    if memory.usefulness:
        arrays["usefulness"] = memory.usefulness.arrays()
    fitted.save(folder, MEMORY, facts, arrays)


async def open_retriever(
    settings: AskSettings, progress: Progress, is_blind: bool
) -> FewShotRetriever | FixedExamples:
    """With all the feedback that its run's server has had."""
    folder = run_at(str(settings.cases))
    if folder and (examples := Run(folder, folder.record()).examples):
        progress.note(f"Showing {count(len(examples), 'worked example')}.")
        return FixedExamples(examples, is_blind)
    if not (folder and (facts := fitted.facts_of(folder, MEMORY))):
        raise InputError(f"{settings.cases} holds no memory. etude remember makes one.")
    if settings.time_column and not facts["time_column"]:
        raise InputError(
            f"The cases in {settings.cases} have no times, so they could be from a task's future. "
            "Make the memory with --time-column."
        )
    arrays = fitted.arrays_of(folder, MEMORY)
    usefulness = Logistic.of(arrays["usefulness"]) if "usefulness" in arrays else None
    if settings.recall == "learned" and usefulness is None:
        progress.warn("This memory has not learned which cases help, so it goes by similarity.")
    memory = Memory(
        [Case(**case) for case in facts["cases"]], arrays["cases"]["vectors"], usefulness
    )
    encoder = await asyncio.to_thread(Encoder, without_pickles(facts["embedder"]))
    retriever = FewShotRetriever(
        memory=memory,
        embed=encoder.queries,
        shots=settings.shots,
        by=settings.recall,
        time_column=settings.time_column,
        answers_are_replies=facts["answers_are_replies"],
        is_blind=is_blind,
    )
    graded = graded_in(folder.path / FEEDBACK, progress)
    await learn_from(retriever, graded)
    grown = f", and {len(graded):,} from feedback" if graded else ""
    progress.note(f"Recalling {settings.shots} of {count(len(facts['cases']), 'case')}{grown}.")
    return retriever


async def learn_from(retriever: FewShotRetriever, graded: Sequence[Served]) -> None:
    """`graded` has the latest first."""
    cases = [
        retriever.case_of(
            each.task, each.reply if each.is_whole else "", bool(each.correct), each.time
        )
        for each in reversed(graded)
        if not each.task.images  # A case holds only text, which says nothing of them.
    ]
    await retriever.learn([case for case in cases if case.reply or case.answer])
