import time

import pytest

from etude.core.thinking import FAMILIES, has_thinking, opened_by, without_thinking

HARMONY = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
REPLIES = [
    ("<think>", "</think>\n\n", ""),
    ("<seed:think>", "</seed:think>", ""),
    ("<|channel>thought\n", "<channel|>", ""),
    (*HARMONY, "<|return|>"),
    ("<|start|>assistant" + HARMONY[0], HARMONY[1], ""),
    (HARMONY[0], "<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>", ""),
    ("analysis", "assistantfinal", ""),
    ("[THINK]", "[/THINK]", ""),
    ("◁think▷", "◁/think▷", ""),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>", ""),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<thought>\n", "\n</thought>\n", ""),
    ("<Thought>", "</Thought>\n<Output>", "</Output>"),
    ("<think>", "</think><response>", "</response>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>\n<|begin_of_solution|>", "<|end_of_solution|>"),
    ("<thinking>", "</thinking>", ""),
    ("<reasoning>", "</reasoning>", ""),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", ""),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", ""),
]


@pytest.mark.parametrize(("opener", "closer", "end"), REPLIES)
def test_thinking_is_left_out_closed_unclosed_or_opened_by_the_prompt(opener, closer, end):
    thought = "The answer is 16? Recount."
    assert without_thinking(f"{opener}{thought}{closer}17{end}").strip() == "17"
    assert without_thinking(f"{thought}{closer}17{end}").strip() == "17"
    assert without_thinking(f"{opener}{thought}").strip() == ""
    assert has_thinking(f"{opener}{thought}")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Here is my thought process: 16? Here is my response: 17", "17"),
        ("Here are my reasoning steps:\n16?\n[BEGIN FINAL RESPONSE]17[END FINAL RESPONSE]", "17"),
        ("<think>a</think>16<think>b</think>17<think>18", "17"),
        ("<think>Use <reasoning>a</reasoning>. It is 17", ""),
        ("<think>```python\nx</think>17", "17"),
        ("```python\nx</think>\n```python\ny\n```", "```python\ny\n```"),
        ("17\n<reasoning>Not 16.</reasoning>", "17"),
        ("<answer>17</answer><reasoning>16?</reasoning> Bye", "<answer>17</answer> Bye"),
        ("<|channel|>final<|message|>17", "17"),
        ("<|START_RESPONSE|>17<|END_RESPONSE|>", "17"),
    ],
)
def test_what_is_left(reply, answer):
    assert without_thinking(reply).strip() == answer


@pytest.mark.parametrize(
    "reply",
    [
        "analysis",
        "analysis of variance",
        "analysisResult = 3",
        "Here is my thought process: 8 + 9, so 17.",
        "It is 17. Here is my response: thanks.",
        "Put it in a <reasoning> element.",
        "Qwen ends with `</think>`.",
        '{"xml": "<reasoning>a</reasoning>"}',
        "```python\ndef f(s):\n    return s.split('</think>')[-1]\n```",
        "<response>ok</response>",
        "    indented\n",
    ],
)
def test_ordinary_text_stays(reply):
    assert without_thinking(reply) == reply


def test_empty_marks_are_no_thinking():
    assert not has_thinking("<think>\n\n</think>\n\n17")
    assert not has_thinking("<|channel|>final<|message|>17")


def test_a_prompt_opens_thinking_only_at_its_end():
    assert opened_by("[|assistant|]<thought>\n").closer == "</thought>"
    assert opened_by("<|turn>model\n<|channel>thought\n<channel|>") is None


def test_loops_take_linear_time():
    pieces = ["`", "```a\n", "a <thinking> ", *(m.opener + m.closer for m in FAMILIES[:6])]
    started = time.process_time()
    for piece in [*pieces, FAMILIES[-1].opener]:
        without_thinking(piece * (100_000 // len(piece)))
    assert time.process_time() - started < 3
