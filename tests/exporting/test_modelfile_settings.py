import pytest

from etude.core.messages import Message
from etude.exporting.ollama import context_for, modelfile


def render(messages):
    return "".join(f"<{m.role}>{m.text}</>" for m in messages) + "<assistant>"


def written(**more):
    return modelfile("m.gguf", render, system=None, stops=[], added_start="", max_tokens=9, **more)


@pytest.mark.parametrize(
    ("prompt", "reply", "model", "context"),
    [(50, 9, 131_072, 8192), (9000, 2048, None, 32_768), (9000, 2048, 16_384, 16_384)],
)
def test_the_context_holds_the_prompts_as_far_as_the_model_can(prompt, reply, model, context):
    lines = written(context=context_for(prompt, reply, model)).splitlines()
    assert f"PARAMETER num_ctx {context}" in lines


def test_examples_are_messages_unless_they_cannot_be_quoted():
    question = Message.of("user", "Hi")
    quoted = written(examples=[question, Message.of("assistant", "Yo")])
    assert 'MESSAGE user """Hi"""\nMESSAGE assistant """Yo"""\n' in quoted
    inline = written(examples=[question, Message.of("assistant", 'Say "Yo"')])
    assert "MESSAGE" not in inline
    assert r'{{ "Hi</><assistant>Say \x22Yo\x22</><user>" }}{{ range' in inline
