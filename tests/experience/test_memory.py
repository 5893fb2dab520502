import csv
import random

import numpy as np
from helpers import task

from etude.core.messages import Message
from etude.core.sampling import Sampling
from etude.core.task import Problem
from etude.experience.few_shot import case_of, with_cases
from etude.experience.memory import Case, Memory, Query
from etude.strategies.context import StrategyContext
from etude.tasks.splitting import content_key

EAST = np.array([1, 0], np.float32)


def case(name, **more):
    return Case(**{"id": name, "key": name, "question": name, "reply": "r", "right": True} | more)


def recalled(memory, query, most=9, by="similar"):
    return [found.id for found, _ in memory.recall(query, most, by)]


def test_worked_example():
    memory = Memory(
        list(map(case, "abcd")), np.array([[1, 0], [0.6, 0.8], [0.8, 0.6], [0, 1]], np.float32)
    )
    assert (
        recalled(memory, Query(EAST, id="a"), 2)
        == recalled(memory, Query(EAST, key="a"), 2)
        == ["c", "b"]
    )
    assert sorted(recalled(memory, Query(EAST, id="a"), by="random")) == ["b", "c", "d"]


def test_neither_the_task_nor_the_future_is_ever_recalled():
    chance = random.Random(0)
    cases = [
        case(str(i), key=chance.choice("xyz"), time=chance.choice([None, 1, 2, 3]))
        for i in range(60)
    ]
    memory = Memory(cases[:10], np.tile(EAST, (10, 1)))
    for each in cases[10:]:
        memory.add([each], EAST[None])
    for own in cases:
        allowed = {
            c.id
            for c in cases
            if c is not own
            and (c.key != own.key if None in (c.time, own.time) else c.time < own.time)
        }
        for by in ("similar", "random", "learned"):
            assert set(recalled(memory, Query(EAST, own.id, own.key, own.time), 60, by)) == allowed


def test_a_correction_takes_the_place_of_what_it_corrects():
    memory = Memory([case("a"), case("b")], np.tile(EAST, (2, 1)))
    memory.correct([case("c", key="a"), case("d", key="a")], np.tile(EAST, (2, 1)))
    assert recalled(memory, Query(EAST)) == ["b", "d"]


def test_banking77s_twins_are_not_recalled(shared):
    def rows(name):
        with (shared / f"data/banking77/{name}.csv").open() as file:
            return [task(row["text"], row["category"]) for row in csv.DictReader(file)]

    cases = [case_of(each, "", False, None, True) for each in rows("train")]
    memory, texts = (
        Memory(cases, np.tile(EAST, (len(cases), 1))),
        {c.question.strip().lower() for c in cases},
    )
    twins = [each for each in rows("test") if each.prompt.strip().lower() in texts]
    assert len(twins) >= 6
    for twin in twins:
        found = memory.recall(Query(EAST, key=content_key(twin)), len(cases), "similar")
        assert twin.prompt.strip().lower() not in {c.question.strip().lower() for c, _ in found}


def test_successes_are_turns_failures_are_told_and_the_worst_give_way():
    problem = Problem((Message.of("system", "Rules"), Message.of("user", "Now")), 0)
    cases = [case("best"), case("failed", right=False, answer="7"), case("w" * 200)]
    texts = [
        m.text
        for m in with_cases(problem, cases, StrategyContext(Sampling(5), context=300)).messages
    ]
    assert texts == [
        "Rules\n\nA past task: failed\nThis was wrong: r\nThe right answer: 7",
        "best",
        "r",
        "Now",
    ]
    assert with_cases(problem, cases, StrategyContext(Sampling(5))).messages[-3].text == "best"
