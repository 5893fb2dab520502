import ast
import re

import openai
import pytest
from helpers import train

import etude
from etude.core.messages import Message
from etude.core.task import Task
from etude.tasks.shared_prompt import SharedPrompt

pytestmark = pytest.mark.usefixtures("blank_reports")
SYSTEM = {"role": "system", "content": "Write a title."}
EXAMPLES = [
    {"role": "user", "content": "My card broke"},
    {"role": "assistant", "content": "Broken card"},
]


def user(text):
    return {"role": "user", "content": text}


def task(*turns, kind=""):
    return Task("", tuple(map(Message.from_dict, turns)), kind=kind)


ROWS = [{"prompt": [SYSTEM, *EXAMPLES, user(f"q{i}")], "answer": f"a{i}"} for i in range(4)]


@pytest.mark.parametrize(
    "own",
    [[], [SYSTEM], EXAMPLES, [SYSTEM, *EXAMPLES], [SYSTEM | {"content": "Hi\n\nWrite a title."}]],
)
def test_what_a_row_has_already_is_not_doubled(own):
    prompt = SharedPrompt.of([task(*row["prompt"]) for row in ROWS], "Hi")
    expected = task(SYSTEM | {"content": "Hi\n\nWrite a title."}, *EXAMPLES, user("new"))
    assert prompt.apply(task(*own, user("new"))) == expected == prompt.apply(expected)


def test_a_rows_own_system_message_and_history_stay():
    prompt = SharedPrompt.of([task(*row["prompt"]) for row in ROWS], None)
    own, history = SYSTEM | {"content": "Mine"}, [user("a"), EXAMPLES[1], user("b")]
    assert prompt.apply(task(own, *history)) == task(own, *EXAMPLES, *history)
    assert prompt.apply(task(EXAMPLES[0])) == task(SYSTEM, *EXAMPLES, EXAMPLES[0])


def test_only_whole_exchanges_that_different_chats_share_are_examples():
    one = task(SYSTEM, *EXAMPLES, user("a"))
    other = task(SYSTEM, EXAMPLES[0], EXAMPLES[1] | {"content": "Other"}, user("b"))
    for tasks in ([one, other], [one, one]):
        assert SharedPrompt.of(tasks, None).messages == task(SYSTEM).messages
    assert SharedPrompt.of([one, task(user("c"))], None).messages == ()


def test_each_kind_keeps_its_own_start():
    tasks = [task(SYSTEM, user("a"), kind="titles"), task(user("1+1"), kind="sums")]
    prompt = SharedPrompt.of(tasks, None)
    assert len(prompt.apply(task(user("b"), kind="titles")).messages) == 2
    assert len(prompt.apply(task(user("2+2"), kind="sums")).messages) == 1


def test_predict_serve_and_calibrate_ask_as_the_run_did(endpoint):
    run = etude.eval(ROWS, base_url=endpoint.url, checker="exact", progress=False).run
    endpoint.requests.clear()
    etude.predict(run, ["new", [SYSTEM, *EXAMPLES, user("new")]], progress=False)
    with etude.serve(run, port=0, background=True, progress=False) as server:
        client = openai.OpenAI(base_url=server.url, api_key="none")
        client.chat.completions.create(model="any", messages=[user("new")])
    assert [body["messages"] for body in endpoint.requests] == [
        [SYSTEM, *EXAMPLES, user("new")]
    ] * 2
    more = [(f"more {i}", f"more {i}") for i in range(30)]
    etude.calibrate(run, more, signals="stated", progress=False)
    assert all(body["messages"][:3] == [SYSTEM, *EXAMPLES] for body in endpoint.requests)


def test_the_card_and_the_modelfile_hold_the_prompt(model, write):
    run = train(model, ROWS, steps=1, list_labels=False).run
    card = (etude.export(run).out / "README.md").read_text()
    assert ast.literal_eval(re.search(r"chat = (.*)", card)[1]) == [SYSTEM, *EXAMPLES, user("...")]
    converter = write("convert.py", "import sys; open(sys.argv[3], 'w').close()")
    modelfile = (etude.export(run, to="gguf", converter=converter).out / "Modelfile").read_text()
    assert (
        'SYSTEM """Write a title."""\n'
        'MESSAGE user """My card broke"""\nMESSAGE assistant """Broken card"""\n'
    ) in modelfile
