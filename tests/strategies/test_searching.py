import asyncio
import json
from functools import partial
from pathlib import Path

import pytest
import tiny
from helpers import load, train
from scripted import Script, call, play, results

import etude
from etude import InputError
from etude.config.base import validate
from etude.config.common import AskSettings
from etude.constraints.calls import turn_constraint
from etude.constraints.lark import matches
from etude.core.messages import Message
from etude.core.sampling import Sampling
from etude.engine.sampler import LocalSampler
from etude.policy.constraints import with_grammars
from etude.policy.environments import strategy_context_of
from etude.runs.inherit import own_settings, single_strategy
from etude.runs.run import open_run
from etude.strategies.acting import REPEATED
from etude.strategies.context import StrategyContext
from etude.strategies.hops import ASKING
from etude.strategies.steps import Stepper
from etude.tools.functions import Signature

PAGES = {
    "Zorb": "Zorb is a long and rather slow film, and its director was Quill.",
    "Quill": "Quill grew up among the hills and, as all agree, was born in Oslo.",
}


@pytest.fixture
def documents():
    Path("pages").mkdir()
    for name, text in PAGES.items():
        Path("pages", f"{name}.txt").write_text(text)
    return "search:pages"


def test_a_model_that_keeps_searching_is_made_to_answer(documents):
    script = Script(lambda request: call("search", query="Zorb") if request.tools else "Quill")
    attempt = play(script, tools=documents, max_turns=3)
    assert (attempt.reply, attempt.episode.ending, attempt.truncated) == ("Quill", "done", False)
    assert (len(attempt.completions), len(attempt.asides)) == (3, 1)
    assert script.prompts[-1] == f"[Zorb]\n{PAGES['Zorb']}\n\nQuestion?"


def test_a_repeated_search_is_neither_run_nor_shown_again(documents):
    queries = []

    def search(query: str) -> str:
        queries.append(query)
        return PAGES[query]

    def edit() -> str:
        return "done"

    again = call("search", query="Zorb")
    script = Script([again, again, call("edit"), again, "Quill"])
    play(script, tools=[search, edit])
    assert queries == ["Zorb", "Zorb"]
    assert script.prompts[-1].count(PAGES["Zorb"]) == 1 and script.prompts[-1].count(REPEATED) == 2

    script = Script([again, call("search", query="Quill"), "Oslo"])
    play(script, tools=documents)
    assert [script.prompts[-1].count(text) for text in PAGES.values()] == [1, 1]


def test_two_queries_may_have_the_same_result():
    def search(query: str) -> str:
        return "In stock, and it ships within three working days."

    found = results(call("search", query="hat"), call("search", query="coat"), tools=search)
    assert found == [search("")] * 2


def test_a_vote_that_was_stored_before_hops_keeps_the_free_loop(documents, model):
    settings = {"tools": documents, "embedder": "none", "max_tokens": 2, "max_turns": 1}
    rows = [{"prompt": "Zorb?", "answer": "a"}]
    run = etude.eval(rows, model=model, strategy="vote:2", progress=False, **settings).run
    assert single_strategy(own_settings(open_run(run))) == "hops"
    record = json.loads((run / "run.json").read_text())
    del record["settings"]["graph"], record["settings"]["voter"]
    (run / "run.json").write_text(json.dumps(record))
    assert single_strategy(own_settings(open_run(run))) == "act"


def test_hops_searches_with_the_question_and_then_with_the_models_words(documents):
    script = Script(["Quill", "Oslo"])
    attempt = play(script, "hops", question="Where is Zorb's maker from?", tools=documents)
    assert (attempt.reply, attempt.episode.calls) == ("Oslo", 2)
    assert script.prompts[0].endswith(ASKING) and "Oslo" not in script.prompts[0]
    assert [script.prompts[1].count(text) for text in PAGES.values()] == [1, 1]


def test_a_search_that_breaks_leaves_the_attempt_unjudged():
    def search(query: str) -> str:
        raise OSError("down")

    assert "the tool search broke" in play([], "hops", tools=search).trouble


@pytest.mark.parametrize(
    ("given", "strategy"),
    [
        ({"tools": "search:pages"}, "hops"),
        ({"tools": "search:pages", "base_url": "http://localhost:1/v1"}, "act"),
        ({"tools": ["search:pages", "python"]}, "act"),
        ({"graph": "g.tsv"}, "chains"),
        ({"graph": "g.tsv", "tools": "python"}, "act"),
    ],
)
def test_the_usual_strategy(given, strategy):
    assert validate(AskSettings, given).usual_strategy == strategy


def price(item: str, count: int = 1) -> float:
    return count


@pytest.mark.parametrize(
    ("turn", "is_allowed"),
    [
        ("It costs {a lot}.", True),
        ('Hm. <c>{"name": "price", "arguments": {"item": "<c>"}}</c>', True),
        ('<c>\n{"name": "price", "arguments": {"item": "a", "count": 2}}\n</c>\n' * 2, False),
        ("\n".join(['<c>\n{"name": "price", "arguments": {"item": "a"}}\n</c>'] * 2), True),
        ('<c>{"name": "price", "arguments": {"item": "a"}}</c>' * 3, False),
        ('<c>{"name": "cost", "arguments": {"item": "a"}}</c>', False),
        ('<c>{"name": "price", "arguments": {"count": 2}}</c>', False),
        ('<c>{"name": "price", "arguments": {"item": "a", "count": "b"}}</c>', False),
        ('<c>{"name": "price", "arguments": {"item": "a", "other": 1}}</c>', False),
        ("<c>price(a)</c>", False),
    ],
)
def test_calls_are_held_to_their_schema(turn, is_allowed):
    constraint = turn_constraint((Signature(price).spec,), "<c>", "</c>", most=2)
    assert matches(constraint.grammar, turn) == is_allowed


@pytest.mark.parametrize(
    ("first", "is_written_again"),
    [
        (call("price", item="tea", count="2"), False),
        (call("price", item="tea", count="two"), True),
        (call("price"), True),
        (call("cost", item="tea"), True),
        (call(""), True),
    ],
)
def test_only_a_faulty_call_is_written_again_under_the_grammar(first, is_written_again):
    script = Script([first, *[call("price", item="tea")] * is_written_again, "done"])
    grammar = partial(turn_constraint, opener="<c>", closer="</c>", most=1)
    attempt = play(script, tools=price, context={"constraint_for_turn": grammar})
    held = [request.constraint is not None for request in script.requests]
    assert held == [False, *[True] * is_written_again, False]
    assert (attempt.episode.failed_calls, len(attempt.asides)) == (0, is_written_again)


def test_a_random_model_is_held_to_the_form_of_each_step(model):
    local = load(model)
    context = with_grammars(strategy_context_of(StrategyContext(None), Sampling(2), local), local)
    messages, source = (Message.of("user", "?"),), "Red, white\nand blue"

    async def main():
        stepper = Stepper(context, LocalSampler(local), seed=0)
        lines = [await stepper.line(messages, copied_from=source) for _ in range(8)]
        return lines, [await stepper.choice(messages, ["one", "another"]) for _ in range(8)]

    lines, choices = asyncio.run(main())
    assert set(lines) <= {
        "Red",
        "Red,",
        "Red, white",
        ",",
        ", white",
        "white",
        "and",
        "and blue",
        "blue",
    }
    assert set(choices) == {"one", "another"}
    assert context.constraint_for_turn((Signature(price).spec,)) is not None


@pytest.mark.slow
def test_searching_is_taught_from_solutions_and_then_from_rewards(documents):
    model = tiny.save("m", max_position_embeddings=2048)
    rows = [{"prompt": f"Zorb {i}?", "answer": "Oslo"} for i in range(4)]
    rows[0]["steps"] = "Search: Quill\nOslo"
    settings = {"tools": documents, "embedder": "none", "reply_column": "steps", "holdout": 0}
    result = train(model, rows, supervised_steps=30, steps=1, checker="exact", **settings)
    assert result.strategy == "hops"
    asked = etude.eval(rows[:1], model=result.run, keep_trained=True, progress=False)
    assert asked.accuracy == 1 and asked.conduct.calls == 2

    assert etude.distill(rows[:1], model=model, progress=False, **settings).strategy == "hops"
    with pytest.raises(InputError, match="need --strategy hops:2"):
        train(model, rows, strategy="retrieve", **settings)
    with pytest.raises(InputError, match="Training's --strategy is"):
        train(model, rows, strategy="vote", **settings)
