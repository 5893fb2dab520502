import json
from pathlib import Path

import pytest
import tiny
from endpoint import completion, prompt_of
from helpers import Recorder
from scripted import play

import etude
from etude import InputError
from etude.core.citations import REJECTED
from etude.strategies.research.compiling import PLANS, fault_in, ready_plan, steps_in

PAGES = {
    "bees": "Bees make honey from the nectar of flowers [7]. A hive has but one queen.",
    "ants": "Ants build their nests under the ground.",
}
HEAD = "def research(question, search, llm):\n"
REPORT = '    yield {"type": "report", "report": "Done."}\n'


@pytest.fixture
def research(endpoint):
    Path("docs").mkdir()
    for name, text in PAGES.items():
        Path("docs", f"{name}.md").write_text(text)

    def research(plan, progress=False, **settings):
        return etude.research(
            "What do bees make?",
            documents="docs",
            plan=plan,
            base_url=endpoint.url,
            embedder="none",
            reranker="none",
            progress=progress,
            **settings,
        )

    return research


def test_the_smallest_plan_searches_three_times_and_calls_the_model_twice(research, endpoint):
    replies, seen = iter(["honey\nnests\nqueen", "Honey [1], says [3] too."]), Recorder()
    events_before = []

    def answer(body):
        events_before.append([line for line in seen.lines if line.startswith(("Sea", "Wri"))])
        return completion(next(replies))

    endpoint.answer = answer
    result = research("brief", seen)
    assert (result.searches, result.calls, result.rejected_citations) == (3, 2, [3])
    searches = [f"Searching for {word}" for word in ("honey", "nests", "queen")]
    assert events_before == [[], [*searches, "Writing the report"]]
    assert result.report == f"Honey [1], says {REJECTED} too.\n\n## Sources\n\n- [1] bees, part 1"
    assert [(each.id, each.text) for each in result.citations] == [(1, PAGES["bees"])]
    assert "flowers ［7］." in prompt_of(endpoint.requests[-1])
    assert result.report in (result.out / "report.md").read_text()


@pytest.mark.parametrize("plan", PLANS)
def test_each_ready_plan_runs_as_a_strategy(research, plan):
    reply = "A hive has but one queen." if plan == "quotes" else "Honey [1]."
    attempt = play(lambda _: reply, f"research:plan={plan}", question="Bees?", tools="search:docs")
    assert attempt.notes["citations"] == [1] and attempt.reply.endswith("[1] bees, part 1")
    assert fault_in(ready_plan(plan)) is None


def test_the_sentences_nearest_to_the_answer_are_quoted(research, endpoint):
    endpoint.answer = lambda body: completion("They make honey.")
    quotes = ["Bees make honey from the nectar of flowers ［7］.", "A hive has but one queen."]
    lines = [f"- “{quote}” [1]" for quote in quotes]
    assert research("quotes").report.splitlines()[:6] == [
        *("They make honey.", "", "## Evidence", "", *lines)
    ]
    endpoint.answer = lambda body: completion("One queen.")
    assert research("quotes").report.splitlines()[4:6] == lines[::-1]


def test_a_command_is_quoted_with_its_section(research, endpoint):
    Path("docs/bees.md").write_text("# Bees [2]\n\n## Honey\n\n```sh\nhive make --honey 2kg\n```\n")
    endpoint.answer = lambda body: completion("Run hive make.")
    result = research("quotes")
    assert "- “hive make --honey 2kg” [1]" in result.report
    assert result.report.endswith("- [1] bees, part 1: Bees ［2］ > Honey")
    assert result.citations[0].section == "Bees [2] > Honey"


def test_a_local_model_is_held_to_a_programs_choices(research, cli, write, sandboxed):
    choosing = """    yield {"type": "report", "report": llm(question, choices=["One", "Two"])}"""
    flags = ["--documents", "docs", "--model", tiny.save("m"), "--embedder", "none", "--json"]
    flags += ["--reranker", "none"]
    result = cli("research", "Which?", "--plan", write("p.py", HEAD + choosing), *flags).json
    assert result["report"] in ("One", "Two") and result["citations"] == []


def test_a_plan_is_compiled_until_each_step_has_its_comment(research, endpoint, sandboxed, write):
    found = "    found = search(question)\n"
    last = """    yield {"type": "report", "report": f"See [{found[0]['id']}]."}\n"""
    programs = iter(
        [
            "def f(:",
            ready_plan("brief"),
            f"{HEAD}    # 1. Search\n    # for it.\n{found}    # Step 2: cite the first\n{last}",
        ]
    )
    endpoint.answer = lambda body: completion(f"Here:\n```python\n{next(programs)}```")
    result = research(write("plan.md", "# Mine\n\n1) Search\n   for it.\n2) Cite the first.\n"))
    assert "# 1. Search for it.\n    # 2. Cite the first." in prompt_of(endpoint.requests[0])
    assert "no comment with the words of step 1" in prompt_of(endpoint.requests[2])
    assert research(result.out / "program.py").report == result.report
    assert len(endpoint.requests) == 3

    endpoint.answer = lambda body: completion("I cannot.")
    with pytest.raises(InputError, match="In 3 tries the model wrote no program"):
        research("plan.md")


def test_steps_as_people_number_them():
    assert steps_in("Step 1: A\r\n**2.** B costs\n3.5 yen\n - (3) C") == [
        "A",
        "B costs 3.5 yen",
        "C",
    ]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("while True: pass", "limit of 1 seconds. Does it loop"),
        ("while True: search('a')", r"its 5 searches \(--max-searches\)"),
        ("while True: llm('a')", r"its 5 model calls \(--max-calls\)"),
        ("open(SECRET).read()", "line 3. FileNotFoundError.*none of your files"),
        ("import os; os.environ['OWN_VARIABLE']", "KeyError.*environment variables"),
        ("yield 'text'", "must yield dictionaries"),
        ("llm(None)", "llm.prompt cannot be used"),
        ("return", "ended without yielding"),
        ("raise SystemExit", "failed in line 3"),
    ],
)
def test_a_bad_program_ends_in_a_clear_error(
    research, sandboxed, write, monkeypatch, code, message
):
    monkeypatch.setenv("OWN_VARIABLE", "x")
    secret = json.dumps(str(Path(write("secret.txt", "x")).resolve()))
    program = write("p.py", f"SECRET = {secret}\n{HEAD}    {code}\n{REPORT}")
    with pytest.raises(InputError, match=message):
        research(program, max_searches=5, max_calls=5, code_timeout=1 if "pass" in code else 20)


def test_what_cannot_be_used_is_refused_before_any_request(research, endpoint, write):
    for plan, settings, message in [
        ("deep", {}, "The ready plans are quotes"),
        (write("a.txt", "Search, and then write."), {}, "begins with its number"),
        (write("a.py", "print(1)"), {}, "must define research"),
        ("brief", {"out": "docs"}, "exists already"),
        ("brief", {"out": "docs/new"}, "would be a source of the next"),
    ]:
        with pytest.raises(InputError, match=message):
            research(plan, **settings)
    assert not endpoint.requests
