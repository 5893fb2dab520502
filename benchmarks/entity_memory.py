"""Memory by entity beside plain retrieval, on a generated diary of an office.

    python benchmarks/entity_memory.py

Each person gets a nickname, and twice names a favourite drink, under either name. Each is asked
about by their own name, once between those two days and once after them.
"""

import argparse
import json
import random
from datetime import date, timedelta
from pathlib import Path

import etude

PEOPLE = (
    "Amara Boris Chloe Dmitri Elena Farid Greta Hiro Ines Jonas "
    "Kavya Luis Mina Nils Olga Pavel Rosa Sami Tara Viktor"
)
NICKNAMES = (
    "Ace Bear Buzz Chip Dash Doc Duke Flash Fox Hawk "
    "Jet Moose Pip Red Rocket Scout Skip Sparky Tiger Ziggy"
)
DRINKS = "cocoa coffee cider cola juice kefir lemonade matcha milk soda"
NAMING = (
    "{person} asked to be called {nickname} from now on.",
    "Everyone at the office knows {person} as {nickname}.",
    "It turned out that {nickname} is just the nickname of {person}.",
)
LIKING = (
    "{name} said that their favourite drink is now {drink}.",
    "These days the favourite drink of {name} is {drink}.",
)
OTHER = ("{name} fixed the printer.", "{name} came late.", "{name} booked a room for Friday.")


def make_diary(chance):
    clips, questions = [], []
    for person, nickname in zip(PEOPLE.split(), NICKNAMES.split(), strict=True):
        days = [str(date(2024, 1, 1) + timedelta(n)) for n in sorted(chance.sample(range(300), 6))]
        naming = chance.choice(NAMING).format(person=person, nickname=nickname)
        clips += [(days[0], naming), (days[3], chance.choice(OTHER).format(name=person))]
        for told, asked, drink in zip(
            days[1::3], days[2::3], chance.sample(DRINKS.split(), 2), strict=True
        ):
            name = chance.choice([person, nickname])
            clips.append((told, chance.choice(LIKING).format(name=name, drink=drink)))
            question = f"What is the favourite drink of {person} now?"
            questions.append({"question": question, "answer": drink, "time": asked})
    return [{"time": time, "text": text} for time, text in sorted(clips)], questions


def names_the_drink(reply, task):
    return [drink for drink in DRINKS.split() if drink in reply.lower()] == [task.answer]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--out", type=Path, default=Path("runs/entity-memory"))
    given = parser.parse_args()
    clips, questions = make_diary(random.Random(2))
    given.out.mkdir(parents=True, exist_ok=True)
    stream = given.out / "stream.jsonl"
    stream.write_text("".join(json.dumps(clip) + "\n" for clip in clips))
    made = etude.make("memory", stream, model=given.model, out=given.out / "memory.jsonl")
    print(made)

    print("| | Right | The memory's gain |")
    for name, file, strategy in (
        ("memory", made.out, "retrieve"),
        ("one-search", stream, "retrieve"),
        ("two-searches", stream, "hops"),
    ):
        result = etude.eval(
            questions,
            model=given.model,
            checker=names_the_drink,
            tools=f"memory:{file}",
            strategy=strategy,
            time_column="time",
            system="Give only the answer, in a few words.",
            list_labels=False,
            max_tokens=24,
            out=given.out / name,
        )
        gain = etude.compare(result.run, given.out / "memory").gain
        print(
            f"| {name} | {result.accuracy:.1%} ({result.low:.0%} to {result.high:.0%}) | "
            f"{gain.value:+.1%} ({gain.low:.0%} to {gain.high:.0%}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
