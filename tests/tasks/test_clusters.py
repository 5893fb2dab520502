import random
import runpy
from collections import Counter
from pathlib import Path

import pytest
from tickets import CHANGES, LABELS, NAMES, chat, copies, patterned_texts, random_texts, reworded

from etude.core.progress import Progress
from etude.tasks import builtin
from etude.tasks.loading import Reading, load_tasks
from etude.tasks.splitting import Clusters, cluster_ids, content_key, near_copies, not_trained_on

INSTRUCTION = (
    "You work at the help desk of a large shop and sort the messages that customers send. Read "
    "the message below with care, decide which of the four teams should see it, and reply with "
    "the name of that team and with nothing else at all.\n\n"
)


def read(rows):
    return load_tasks(rows, Reading(checkers=("own.py:check",)), Progress()).tasks


def families(rows):
    """The numbers of the texts in each cluster."""
    tasks, found = read(rows), {}
    for task, number in zip(tasks, cluster_ids(tasks), strict=True):
        found.setdefault(number, []).append(task.fields["text_number"])
    return sorted(found.values())


def whole_families(n, times=4):
    return [[number] * times for number in range(n)]


def only_equal_prompts_are_related(rows):
    tasks = read(rows)
    clusters = Clusters(tasks)
    found = len(set(map(clusters.number, tasks)))
    return found == len(set(map(content_key, tasks))) and not clusters.is_templated


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("texts", [random_texts(50), patterned_texts()], ids=["random", "pattern"])
def test_copies_of_a_text_are_one_cluster(texts, change):
    assert families(copies(texts, CHANGES[change])) == whole_families(50)


def test_a_few_other_words_make_a_copy():
    assert families(copies(random_texts(50), reworded)) == whole_families(50)


def test_several_changes_at_once_make_a_copy():
    def change(text, draw):
        for step in (reworded, CHANGES["typo"], CHANGES["courtesies"], CHANGES["ticket"]):
            text = step(text, draw)
        return text

    assert families(copies(random_texts(50, words=30), change)) == whole_families(50)


@pytest.mark.parametrize("change", ["ticket", "typo", "courtesies"])
def test_copies_are_found_under_a_shared_instruction(change):
    rows = copies(random_texts(50), lambda text, draw: INSTRUCTION + CHANGES[change](text, draw))
    assert families(rows) == whole_families(50)


def test_short_texts_with_another_ticket_number_are_copies():
    assert families(copies(random_texts(50, words=2))) == whole_families(50)


def test_many_copies_of_few_texts():
    assert families(copies(random_texts(10), times=60)) == whole_families(10, 60)


def test_one_odd_label_does_not_hide_copies():
    rows = copies(random_texts(50), times=6)
    rows[0]["answer"] = next(label for label in LABELS if label != rows[0]["answer"])
    assert families(rows) == whole_families(50, 6)


@pytest.mark.parametrize("has_replies", [True, False])
def test_copies_are_found_where_answers_cannot_confirm_them(has_replies):
    rows = copies(random_texts(50))
    for row, reply in zip(rows, random_texts(250)[50:], strict=True):
        row["answer"] = reply if has_replies else None
    assert families(rows) == whole_families(50)


@pytest.mark.parametrize(
    "letters", ["".join(map(chr, range(0x4E00, 0x4F00))), "абвгдежзиклмнопрст    ", "कखगचजतदनािी  "]
)
def test_copies_in_other_scripts(letters):
    draw = random.Random(0)
    texts = ["".join(draw.choices(letters, k=90)) for _ in range(30)]

    def change(text, draw):
        place = draw.randrange(len(text))
        return f"№{draw.randrange(9999)}：{text[:place]}{text[place + 1 :]}。"

    assert families(copies(texts, change)) == whole_families(30)


def test_the_order_of_the_rows_does_not_matter():
    rows = copies(patterned_texts(), lambda t, d: reworded(CHANGES["typo"](t, d), d))
    assert families(rows) == sorted(map(sorted, families(rows[::-1])))


def sums(template, answer):
    draw = random.Random(0)
    numbers = [(draw.choice(NAMES), draw.randint(2, 30), draw.randint(2, 30)) for _ in range(300)]
    return [{"prompt": template.format(*row), "answer": answer(*row[1:])} for row in numbers]


STORY = "On Monday {} picks {} apples in the orchard and later buys {} more. How many are there?"


@pytest.mark.parametrize(
    "rows",
    [
        builtin.generate(0, 300),
        builtin.generate(0, 8),
        sums("What is {1} + {2}?", lambda a, b: a + b),
        sums("Is {1} more than {2}?", lambda a, b: ["no", "yes"][a > b]),
        sums("Is {1} times {2} a multiple of seventeen?", lambda a, b: str(a * b % 17 == 0)),
        sums(STORY.replace("{}", "Ann", 1).format("{1}", "{2}"), lambda a, b: a + b)[:12],
        sums(STORY, lambda a, b: f"Put both together, and the total is {a + b} apples.")[:12],
        sums(STORY.replace("{}", "Ann", 1).format("{1}", "{2}"), lambda a, b: None),
        copies([INSTRUCTION + text for text in random_texts(200, words=5)], lambda t, _: t, 1),
        [{"prompt": INSTRUCTION + text} for text in random_texts(200, words=5)],
        copies(patterned_texts(), times=1),
    ],
    ids=lambda rows: None,
)
def test_templates_are_not_copies(rows):
    assert only_equal_prompts_are_related(rows)


def test_one_sum_under_two_names_is_a_copy_within_its_template():
    rows = sums(STORY, lambda a, b: a + b)
    tasks = read(rows)
    pairs = {tuple(word for word in t.prompt.split() if word.isdigit()) for t in tasks}
    assert len(set(cluster_ids(tasks))) == len(pairs) < len({task.prompt for task in tasks})


@pytest.mark.parametrize("answers", [LABELS, random_texts(4), [None] * 4], ids=lambda _: None)
def test_questions_about_one_text_are_not_copies(answers):
    questions = ["Who wrote it?", "Where is it set?", "What happens last?", "Is anyone hurt?"]
    rows = [
        {"prompt": f"{text}\n{question}", "answer": answer}
        for text in random_texts(20, words=80)
        for question, answer in zip(questions, answers, strict=True)
    ]
    assert only_equal_prompts_are_related(rows)


@pytest.mark.parametrize("example", ["jq", "k2_think", "tool_use"])
def test_the_examples_have_no_copies(example):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / example / "make_tasks.py"))
    files = list(Path().glob("*.jsonl"))
    assert files and all(map(only_equal_prompts_are_related, files))


@pytest.mark.parametrize("file", ["banking77/test.csv", "gsm8k/test.jsonl", "snips/test.jsonl"])
def test_public_data_has_few_copies(shared, file):
    sizes = Counter(cluster_ids(read(shared / "data" / file))).values()
    assert len(sizes) > 0.98 * sum(sizes) and max(sizes) <= 4


def test_a_file_of_three_templates_is_not_three_clusters_but_its_copies_are_known():
    tasks = read(copies(random_texts(3), times=30))
    assert len(set(cluster_ids(tasks))) == 90
    assert len(set(cluster_ids(tasks[:12], is_templated=True))) == 12
    assert len(set(cluster_ids(tasks, is_templated=False))) == 3
    assert near_copies(tasks[:5], tasks[5:]) == tasks[:5]


def conversations(cut, lead=(), n=30):
    texts = iter(random_texts(8 * n, words=6))
    rows = []
    for number in range(n):
        turns = [next(texts) for _ in range(8)]
        rows += [{"messages": chat(*lead, *part), "text_number": number} for part in cut(turns)]
    return rows


CUTS = {
    "first and whole": lambda t: [t[:2], t],
    "two later prefixes": lambda t: [t[:4], t[:6]],
    "two branches": lambda t: [t[:4], t[:2] + t[6:]],
    "another first reply": lambda t: [[t[0], t[7]], t[:4]],
    "sliding windows": lambda t: [t[:4], t[2:6]],
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("lead", [(), ("Hi", "Hello!"), random_texts(304)[300:]], ids=len)
def test_rows_of_one_conversation_are_one_cluster(cut, lead):
    assert families(conversations(CUTS[cut], lead)) == whole_families(30, 2)


def test_conversations_that_end_alike_are_not_one():
    ending = ["Thanks a lot, that is all.", "You are welcome, have a good day."]
    assert families(conversations(lambda t: [t[:2] + ending])) == whole_families(30, 1)


def test_examples_drawn_from_a_pool_join_no_conversations():
    draw, texts = random.Random(0), random_texts(260, words=6)
    pool = list(zip(texts[:30], texts[30:60], strict=True))
    rows = [
        {"messages": chat(*sum(draw.sample(pool, 3), ()), text, draw.choice(LABELS))}
        for text in texts[60:]
    ]
    assert only_equal_prompts_are_related(rows)


@pytest.mark.parametrize("column", ["split_group", "Conversation ID", "thread_id", "sessionId"])
def test_a_column_names_a_group(column):
    rows = copies(random_texts(40), times=1)
    grouped = [row | {column: i // 4, "text_number": i // 4} for i, row in enumerate(rows)]
    assert families(grouped) == whole_families(10)


def test_two_files_may_each_number_their_conversations_from_one(write):
    first = read(write("a.csv", "prompt,chat_id\nRed,1\nBlue,2\nGreen,f3a9\n"))
    second = read(write("b.csv", "prompt,chat_id\nCat,1\nDog,2\nOwl,f3a9\n"))
    assert near_copies(second, first) == second[2:]


def test_a_constant_session_id_is_no_group():
    assert only_equal_prompts_are_related([{"prompt": t, "session_id": 7} for t in LABELS])


def test_trained_on_means_the_prompt_or_an_earlier_turn_and_not_a_copy():
    seen = read([{"messages": chat("Ticket 1: it broke", "Sorry", "Why?", "Age")}])
    tasks = read([("TICKET 1: it broke!", "Sorry"), ("Ticket 2: it broke", "Sorry"), ("Why?", "x")])
    assert not_trained_on(tasks, seen) == tasks[1:]


@pytest.mark.parametrize(
    "rows",
    [
        [{"prompt": "Play", "level": level} for level in range(12)],
        [{"system": t, "prompt": "Sum it up", "answer": t[:9]} for t in random_texts(12)],
    ],
    ids=["environment", "system"],
)
def test_rows_that_share_a_stock_prompt_are_different_tasks(rows):
    tasks = read(rows)
    assert len(set(cluster_ids(tasks))) == 12
    assert not_trained_on(tasks, tasks[:8]) == tasks[8:] and not near_copies(tasks[8:], tasks[:8])


def test_shared_examples_make_no_near_copies_and_hide_none():
    shown = [("user", INSTRUCTION), ("assistant", "billing"), ("user", "Where is it?")]
    shown += [("assistant", "delivery")]
    subjects, troubles = ("card", "parcel", "bill", "order"), ("is lost", "came late", "looks odd")
    asked = [f"My {subject} {trouble}" for subject in subjects for trouble in troubles]
    asked += [f"Ticket {n}: I have been waiting for two weeks for my money now" for n in (17, 52)]
    rows = [[{"role": r, "content": c} for r, c in [*shown, ("user", text)]] for text in asked]
    ids = cluster_ids(read(rows))
    assert len(set(ids)) == len(asked) - 1 and ids[-1] == ids[-2]
