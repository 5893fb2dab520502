import psutil
import pytest
from endpoint import completion, prompt_of
from helpers import same_weights, train

import etude
from etude.store.run import RunFolder

AGENT = """
import time
import openai

client = openai.OpenAI()

def say(messages):
    return client.chat.completions.create(model="gpt", messages=messages, temperature=0).choices[0].message

def twice(question):
    print("Printing does no harm.")
    chat = [{"role": "user", "content": question}]
    return say([*chat, say(chat), {"role": "user", "content": "Sure?"}]).content

async def whole(messages):
    stream = await openai.AsyncOpenAI().chat.completions.create(model="gpt", messages=messages, stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

def fickle(question):
    reply = say([{"role": "user", "content": question}]).content
    while question == "loop":
        say([{"role": "user", "content": question}])
    time.sleep(60 * (question == "hang"))
    return int(reply)
"""


def evaluate(endpoint, name, tasks, **more):
    return etude.eval(
        tasks,
        agent=f"agent.py:{name}",
        base_url=endpoint.url,
        agent_processes=2,
        progress=False,
        **more,
    )


@pytest.mark.slow
def test_each_request_belongs_to_its_own_attempt(endpoint, write):
    write("agent.py", AGENT)
    endpoint.answer = lambda body: completion(body["messages"][0]["content"])
    tasks = [(str(i), str(i)) for i in range(12)]
    result = evaluate(endpoint, "twice", tasks)
    assert (result.accuracy, result.conduct.turns, result.tokens.total) == (1, 2, 12 * 30)
    endpoint.answer = lambda body: completion(prompt_of(body) if len(body["messages"]) == 2 else "")
    assert evaluate(endpoint, "whole", tasks, system="Be brief", strategy="vote:3").accuracy == 1
    assert not [p for p in psutil.Process().children() if "etude.server.agent_child" in p.cmdline()]


@pytest.mark.slow
def test_an_agent_that_raises_loops_or_hangs(endpoint, write):
    write("agent.py", AGENT)
    tasks = [(question, "1") for question in ("1", "word", "loop", "hang")]
    outcomes = evaluate(endpoint, "fickle", tasks, max_turns=3, tool_timeout=3).outcomes
    assert [outcomes[name] for name in ("right", "no_answer", "truncated", "checker_failed")] == [
        1
    ] * 4


@pytest.mark.slow
def test_a_missing_function(endpoint, write):
    write("agent.py", AGENT)
    with pytest.raises(etude.InputError, match="absent"):
        evaluate(endpoint, "absent", [("1", "1")])


@pytest.mark.slow
def test_training_learns_from_the_sampled_ids_of_both_turns(model, write):
    write("agent.py", AGENT)
    result = train(model, agent="agent.py:twice", agent_processes=2, steps=2)
    assert not same_weights(model, result.model)
    with RunFolder(result.run).database() as database:
        attempts = [a for group in database.groups("train", 1) for a in group.attempts]
    assert len({attempt.reply for attempt in attempts}) > 4  # The agent's temperature is overruled.
    for attempt in attempts:
        (sequence,) = attempt.sequences
        assert [sequence.ids[i] for i in sequence.targets] == [
            i for made in attempt.completions for i in made.ids
        ]


@pytest.mark.slow
def test_an_agent_may_ask_for_what_it_likes_and_gets_the_system_prompt(endpoint, write):
    asks = 'max_tokens=1, presence_penalty=1, response_format={"type": "json_object"}'
    write("agent.py", AGENT.replace("temperature=0", asks))
    endpoint.answer = lambda body: completion(body["messages"][0]["content"], finish="length")
    result = evaluate(endpoint, "fickle", [("1", "7")], system="7")
    assert (result.accuracy, result.warnings) == (1, [])


@pytest.mark.slow
def test_an_edit_voids_the_calibration(endpoint, write):
    write("agent.py", AGENT)
    run = evaluate(endpoint, "fickle", [(str(i), str(i)) for i in range(24)]).run
    assert etude.calibrate(run, signals="stated", progress=False).accuracy == 1
    write("agent.py", AGENT.replace("int(reply)", "-1"))
    assert "confidence" not in etude.predict(run, ["5"], progress=False).rows[0]
    assert etude.calibrate(run, signals="stated", progress=False).accuracy == 0
