import json
import random
import re
from pathlib import Path

import pytest

import etude
from etude.core.messages import Message
from etude.core.task import CHECKER, Task
from etude.factories.chaining import chain, pairs_of
from etude.factories.pipeline import Rejected
from etude.factories.puzzles.reports import JOBS, reports
from etude.tasks.splitting import Clusters, other_conversations


def task(prompt, answer, **fields):
    return Task(prompt, (Message.of("user", prompt),), (answer,), fields=fields)


def test_the_first_answer_gives_a_number_of_the_second():
    assert chain(task("What is 2 + 3?", "5"), task("Ann has $12, and n more.", "20")) == {
        "prompt": "Question 1: What is 2 + 3?\n\nLet k be the answer to question 1, plus 7.\n\n"
        "Question 2: Ann has $k, and n more.\n\nAnswer question 2.",
        "answer": "20",
    }


@pytest.mark.parametrize(
    "question", ["It costs 1.50.", "1,200 men", "the 3rd", "7 and 7", "at 3:30", "3-4 days", "B12"]
)
def test_a_number_that_does_not_stand_alone_stays(question):
    with pytest.raises(Rejected):
        chain(task("Add two and three.", "5"), task(question, "1"))


@pytest.mark.parametrize("price", ["$2,000", "2.5"])
def test_digits_within_another_number_stay(price):
    row = chain(task("Add two and three.", "5"), task(f"One costs {price}. And 2 of them?", "1"))
    assert f"One costs {price}. And n of them?" in row["prompt"]


def test_related_tasks_are_joined_only_to_each_other():
    tasks = [task(str(i), "1", split_group=["a", "b", None][i % 3]) for i in range(9)]
    pairs = [(one.prompt, other.prompt) for one, other in pairs_of(tasks)]
    assert pairs == [("0", "3"), ("1", "4"), ("2", "5")]


def test_every_label_follows_from_its_prompt(cli, write):
    chance = random.Random(0)
    sums = [chance.sample(range(1, 99), 2) for _ in range(40)]
    write("sums.csv", "\n".join(["prompt,answer", *(f"Take {a} - {b}.,{a - b}" for a, b in sums)]))
    assert cli("make", "chained", "sums.csv", "--out", "out.jsonl", "--json").json["kept"] == 20
    for row in map(json.loads, Path("out.jsonl").read_text().splitlines()):
        a, b, sign, gap, c = re.search(
            r"(?s)(\d+) - (\d+).*question 1(?:, (\w+) (\d+))?\..*Take n - (\d+)", row["prompt"]
        ).groups("0")
        n = int(a) - int(b) + int(gap) * (-1 if sign == "minus" else 1)
        assert (row["answer"], row[CHECKER]) == (str(n - int(c)), "number")
    with pytest.raises(etude.InputError, match="two tasks or more"):
        etude.make("chained", [("1 + 1", "2")], progress=False)


def test_a_report_is_answered_by_its_record():
    chance, answers = random.Random(0), []
    for row in (reports(chance, 3) for _ in range(200)):
        _, record, question = row["prompt"].split("\n\n")
        if asked := re.match(r"Did you (\w+) (\S+)\?", question):
            is_yes = f'{asked[1]}({{"name": "{asked[2]}"}})' in record
        else:
            is_yes = record.endswith(tuple(job.success for job in JOBS))
        assert row["answer"] == ("yes" if is_yes else "no")
        answers.append(is_yes)
    assert 80 < sum(answers) < 120


def test_a_split_keeps_a_child_with_both_parents():
    sums = [task(f"Add {a} and 50.", str(a + 50)) for a in range(3, 9)]
    stories = [task(f"Of {a} cats, 2 leave.\nHow many stay?", str(a - 2)) for a in range(20, 26)]
    children = [task(**chain(one, other)) for one, other in zip(sums, stories, strict=True)]
    clusters = Clusters(sums, stories, children, is_templated=True)
    for child, *parents in zip(children, sums, stories, strict=True):
        assert clusters.related(sums + stories, [child]) == parents
    assert other_conversations(children, stories[:1]) == children[1:]
