"""Answers a task of labels with a run's rival, or with the blend of that and the model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from etude.core.attempt import Attempt, Strategy
from etude.core.sampling import Finish, Sampler
from etude.core.task import Problem, Task
from etude.core.waiting import together
from etude.experience.evidence import LOGPROBS, logprobs_of
from etude.rivals.blend import LEAST_LOGPROB, Blend, rival_logprob


@dataclass(frozen=True)
class Blender:
    """Each attempt notes the rival's log-probability of the label that is served and, in a blend,
    the model's. A confidence is read from those, and so is about that label.

    Attributes:
        probabilities: The rival's, by label.
        score: The model's log-probability of a label as its whole reply.
        longest: The tokens of the longest label, with its end.
    """

    blend: Blend
    probabilities: Callable[[Task], Awaitable[Mapping[str, float]]]
    score: Callable[[tuple[Problem, str]], Awaitable[float]]
    longest: int

    def around(self, greedy: Strategy) -> Strategy:
        """`greedy` gives the model's own reply. It is not asked if the rival answers alone."""

        async def answer(problem: Problem, sampler: Sampler) -> Attempt:
            assert problem.setting is not None
            probabilities = await self.probabilities(problem.setting)
            if self.blend.answerer == "rival":
                label = max(probabilities, key=probabilities.__getitem__)
                return self._noted(Attempt(label), 0.0, probabilities)
            attempt = await greedy(problem, sampler)
            scores = {attempt.reply: sum(logprobs_of(attempt))}

            async def score(labels: Sequence[str]) -> list[float]:
                found = await together(self.score((problem, label)) for label in labels)
                scores.update(zip(labels, found, strict=True))
                return found

            reply = await self.blend.answer(attempt.reply, probabilities, score)
            ended = tuple(replace(made, finish=Finish.STOP) for made in attempt.completions)
            served = replace(attempt, reply=reply, completions=ended)
            return self._noted(served, scores[reply], probabilities)

        return answer

    async def rated(self, problem: Problem, attempt: Attempt) -> Attempt:
        """With that note also if the model made the attempt alone."""
        if LOGPROBS in attempt.notes:
            return attempt
        assert problem.setting is not None
        probabilities = await self.probabilities(problem.setting)
        return self._noted(attempt, sum(logprobs_of(attempt)), probabilities)

    def _noted(
        self, attempt: Attempt, model_logprob: float, probabilities: Mapping[str, float]
    ) -> Attempt:
        logprobs = [rival_logprob(attempt.reply, probabilities)]
        if self.blend.answerer == "blend":
            logprobs.append(max(model_logprob, LEAST_LOGPROB))
        return replace(attempt, notes={**attempt.notes, LOGPROBS: logprobs})
