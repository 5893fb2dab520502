import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from endpoint import completion, prompt_of
from scripted import call, results
from tiny_vision import as_bytes, picture

import etude
from etude import InputError
from etude.core.clips import Clip
from etude.tasks.clips import read_clips
from etude.tools.entity_memory import EntityMemory

FIXTURE = Path(__file__).parents[1] / "fixtures" / "memory-1" / "memory.jsonl"


def day(number):
    return datetime(2024, 1, 1) + timedelta(number)


def memory_of(notable, days=40):
    clips = [Clip(day(n), **notable.get(n, {"text": "Bo likes rain."})) for n in range(1, days + 1)]
    return EntityMemory(clips, None, results=2)


def test_an_alias_joins_two_clips_but_not_before_the_second():
    memory = memory_of(
        {
            1: {"text": "Ann goes by Kit.", "aliases": (("Kit", "Ann"),)},
            40: {"text": "Kit drinks oolong."},
        }
    )
    found = memory.search("What does Ann like?", day(41))
    assert "Ann is also called Kit" in found and "[2024-02-10]\nKit drinks oolong." in found
    assert "oolong" not in memory.search("What does Ann like? oolong", day(40))


def test_a_later_merge_is_not_seen_earlier():
    memory = memory_of(
        {
            1: {"text": "Kit drinks oolong.", "names": ("Kit",)},
            2: {"text": "Ann came.", "names": ("Ann",)},
            30: {"text": "Ann goes by Kit.", "aliases": (("Kit", "Ann"),)},
            40: {"text": "Ann Lee came.", "names": ("Ann Lee",)},
        }
    )
    assert "Kit" not in memory.search("Ann drink", day(30))
    assert "oolong" in memory.search("Ann drinks", day(31))
    assert "also called Kit" in memory.search("Ann Lee", day(31))
    assert memory.search("Ann", day(1)) == "Nothing was found."


def test_an_alias_keeps_only_its_heaviest_link():
    faces = ["Face 1", "Face 1", "Face 1", "Face 2"]
    links = {n: {"text": "Talk.", "aliases": (("Voice 1", f),)} for n, f in enumerate(faces, 1)}
    memory = memory_of(links)
    assert "Face 1 is also called Voice 1." in memory.search("Voice 1", day(9))
    assert "also called" not in memory.search("Face 2", day(9))


def test_equal_facts_add_up_and_a_denial_stays_beside_them():
    facts = ["Ann likes tea.", "ann likes  tea", "Ann does not like tea.", "", ""]
    clips = {
        n: {"text": "Ann spoke.", "names": ("Ann",), "facts": (fact,)}
        for n, fact in enumerate(facts, 1)
    }
    assert memory_of(clips).search("Ann", day(9)).splitlines()[:3] == [
        "[About Ann]",
        "ann likes tea (2 times, last 2024-01-03)",
        "ann does not like tea (2024-01-04)",
    ]


def test_a_stream_is_noted_and_then_asked_as_of_each_question(endpoint, cli, write):
    def note(body):
        if "goes by" not in prompt_of(body):
            return completion("Unreadable")
        aliases = [{"alias": alias, "name": "Ann"} for alias in ("Kit", "Invented")]
        return completion(
            json.dumps({"names": ["Ann", "Zed", "goes", "Goes"], "aliases": aliases, "facts": []})
        )

    endpoint.answer = note
    rows = ["2024-03-02;Kit drinks oolong.", "2024-03-01;Ann goes by Kit.", "2024-03-03;Rain."]
    write("stream.csv", "\n".join(["Date;Text", *rows, "2024-03-04;Rain."]))
    ran = cli("make", "memory", "stream.csv", "--base-url", endpoint.url, "--json")
    made = ran.json
    assert "The notes on 3 clips could not be read" in ran.err
    assert (made["kept"], made["figures"]["noted"]) == (4, {"names": 1, "aliases": 1, "facts": 0})
    assert read_clips(made["out"], needs_times=True) == read_clips(str(FIXTURE), needs_times=True)

    endpoint.answer = lambda body: completion("yes" if "oolong" in prompt_of(body) else "no")
    asked = [
        {"question": "Does Ann like tea?", "answer": answer, "when": f"2024-03-0{when}"}
        for when, answer in ((2, "no"), (3, "yes"))
    ]
    settings = {"base_url": endpoint.url, "strategy": "retrieve", "embedder": "none"}
    for file, accuracy in ((made["out"], 1), ("stream.csv", 0.5)):
        result = etude.eval(
            asked, tools=f"memory:{file}", time_column="when", progress=False, **settings
        )
        assert result.accuracy == accuracy


def test_frames_are_described_first(endpoint):
    endpoint.answer = lambda body: completion("A red van." if len(body["messages"]) == 1 else "{}")
    Path("1.png").write_bytes(as_bytes(picture(0)))
    rows = [{"time": "2024-03-01 09:30:05", "frame": "1.png"}]
    made = etude.make("memory", rows, base_url=endpoint.url, out="m.jsonl", progress=False)
    assert prompt_of(endpoint.requests[0])[0]["type"] == "image_url"
    found = results(call("search", query="van"), tools=f"memory:{made.out}")
    assert found == ["[2024-03-01 09:30:05]\nA red van."]


def test_a_stream_with_no_times_cannot_be_asked_as_of_one(write):
    with pytest.raises(InputError, match="needs a date"):
        read_clips(write("s.csv", "text\nHello there\nGoodbye"), needs_times=True)
