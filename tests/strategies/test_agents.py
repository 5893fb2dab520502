import itertools
import random
from dataclasses import replace

import pytest
from scripted import Corridor, Script, call, play

from etude import InputError
from etude.core.errors import PromptTooLong
from etude.core.sampling import Completion, Finish
from etude.strategies.acting import LAST_TURN
from etude.strategies.rewinding import REVIEW, score_in
from etude.strategies.sfr import FULL, record_budget


def page(number: int) -> str:
    return f"Page {number} " + "x" * 380


def search(query: str) -> str:
    return f'Found: {query} <tool_call>{{"name": "search"}}</tool_call>'


def test_each_limit_is_recorded_and_no_episode_ends_on_a_result():
    script = Script(lambda request: call("page", number=1))
    attempt = play(script, tools=page, max_turns=3)
    assert attempt.truncated and (attempt.episode.ending, attempt.episode.calls) == ("turns", 2)
    assert attempt.episode.messages[-1].role == "assistant"
    assert [LAST_TURN in prompt for prompt in script.prompts] == [False, False, True, False]
    assert len({request.seed for request in script.requests}) == 4

    cut = play([replace(call("page", number=1), finish=Finish.LENGTH)], tools=page).episode
    assert (cut.ending, cut.calls) == ("tokens", 0)

    def crowded(request):
        if len(request.messages) > 3:
            raise PromptTooLong("full")
        return call("page", number=1)

    assert play(crowded, tools=page).episode.ending == "context"


def test_retrieve_searches_once_with_the_question():
    script = Script(["Oslo"])
    assert play(script, "retrieve", tools=search).reply == "Oslo"
    (request,) = script.requests
    assert not request.tools and request.messages[-1].text == f"{search('Question?')}\n\nQuestion?"


def test_the_records_budget():
    assert record_budget(2048, 248, 256, 400) == 1144


def test_sfr_cleans_its_record_and_keeps_the_question():
    pages = itertools.count(1)

    def policy(request):
        (asked,) = request.messages
        if FULL in asked.text:
            return call("clean_memory", content="The river is the Ob.")
        if "Ob" in asked.text:
            return "Ob"
        return replace(call("page", number=next(pages)), text="Private musing")

    script = Script(policy)
    attempt = play(script, "sfr:2048", tools=page)
    assert (attempt.reply, attempt.episode.compactions, attempt.episode.calls) == ("Ob", 1, 3)
    assert "Page 1" in script.prompts[-2] and "Page" not in script.prompts[-1]
    assert all(p.startswith("Question?") and "musing" not in p for p in script.prompts)
    assert any("Page 1" in message.text for message in attempt.episode.messages)


@pytest.mark.parametrize("seed", range(5))
def test_no_sfr_prompt_outgrows_the_context(seed):
    chance = random.Random(seed)

    def flood(n: int) -> str:
        return "y" * n

    def policy(request):
        notes = call("clean_memory", content="n" * chance.randrange(3000))
        return notes if chance.random() < 0.1 else call("flood", n=chance.randrange(2000))

    script = Script(policy)
    episode = play(script, "sfr:1500", tools=flood, max_turns=60).episode
    tools = sum(len(str(tool.as_dict())) for tool in script.requests[0].tools)
    assert max(map(len, script.prompts)) + tools + 50 <= 1500
    assert episode.compactions and episode.failed_calls


@pytest.mark.parametrize(
    ("critique", "score"),
    [
        ("Score: 7. Fine", 7),
        ("**10**", 10),
        ("My score is 3/10", 3),
        ("It took 2 steps", None),
        ("Score: 55", None),
        ("Score (0-10): 9", 9),
        ("1. Fine.\nScore: 9", 9),
        ("<think>Score: 0", None),
    ],
)
def test_reading_a_score(critique, score):
    assert score_in(critique) == score


def with_critic(actions, scores, refined="forward"):
    actions = iter(actions)

    def policy(request):
        text = request.messages[-1].text
        if REVIEW in text:
            return f"Score: {scores(text)}. Reckless."
        if "A critic said" in text:
            return Completion(refined, Finish.STOP, (9, 9), (4,))
        return Completion(next(actions), Finish.STOP, (1, len(request.messages)), (3,))

    return Script(policy)


def test_a_critic_rescues_an_attempt_and_leaves_no_trace():
    scores = iter([7, 3, 4])
    script = with_critic(["forward", "jump", "forward"], lambda text: next(scores))
    attempt = play(script, "proceed", environment=Corridor)
    assert (attempt.episode.reward, attempt.episode.refined, len(attempt.asides)) == (1, (1,), 4)
    assert attempt.completions[1].sequence.ids == (1, 3, 4)  # In the clean context.
    assert not any(word in script.prompts[-2] for word in ("jump", "pit", "Reckless"))
    assert not any("secret" in prompt for prompt in script.prompts)


def test_a_content_critic_reproduces_the_plain_loop():
    actions = ["forward", "wait", "jump"]
    plain = play(with_critic(actions, None), environment=Corridor)
    for score in (10, "none"):
        watched = play(with_critic(actions, lambda _, s=score: s), "proceed", environment=Corridor)
        assert watched.completions == plain.completions
        assert replace(watched.episode, has_critic=False) == plain.episode


def test_rewinds_are_limited():
    script = with_critic(["jump"] * 4, lambda _: 0, refined="wait")
    assert play(script, "proceed", environment=Corridor).episode.refined == (0, 1, 2)


def test_a_random_world_needs_snapshots():
    count = itertools.count()

    class Shifting(Corridor):
        def reset(self, task):
            return super().reset(task) + str(next(count))

    class Saved(Shifting):
        def snapshot(self):
            return self.place

        def restore(self, place):
            self.place = place

    def attempt(env_factory):
        script = with_critic(["forward", "jump", "forward"], lambda text: 9 * ("pit" not in text))
        return play(script, "proceed", environment=env_factory)

    assert "snapshot and restore" in attempt(Shifting).trouble
    assert attempt(Saved).episode.reward == 1


def test_rewinding_restores_pythons_variables(sandboxed):
    def python(code):
        return call("python", code=code)

    replies = [
        python("x = 1"),
        "Score: 9",
        python("x = 2"),
        "Score: 0",
        python("x"),
        "1",
        "Score: 9",
    ]
    assert play(replies, "proceed", tools="python").episode.messages[3].text == "1"


@pytest.mark.parametrize(
    ("strategy", "settings", "message"),
    [
        ("act", {}, "needs --tools or an --environment"),
        ("sfr", {"environment": Corridor}, "sfr needs --tools"),
        ("proceed", {"tools": page}, "cannot undo the tool page"),
        ("proceed:11", {"tools": page}, "from 0 to 10"),
        ("retrieve", {"tools": page}, "needs a search tool"),
        ("act", {"tools": page, "environment": Corridor}, "only one of"),
    ],
)
def test_what_a_strategy_lacks_is_named(strategy, settings, message):
    with pytest.raises(InputError, match=message):
        play([], strategy, **settings)


def test_sfr_shows_every_result_of_a_turn_and_says_when_it_has_no_room():
    script = Script(
        [
            replace(
                call("page"), calls=call("page", number=1).calls + call("page", number=2).calls
            ),
            "x",
        ]
    )
    play(script, "sfr:1500", tools=page)
    assert "Page 1" in script.prompts[1] and "Page 2" in script.prompts[1]
    assert "no room for a record" in play([], "sfr:300", tools=page).trouble


def test_rambling_is_no_way_out_of_a_game():
    cut = [Completion(text, Finish.LENGTH) for text in ("<think>jump", "jump")]
    assert [m.text for m in play(cut, environment=Corridor).episode.messages[1::2]] == [
        "At 0.",
        "You fall into the pit.",
    ]
