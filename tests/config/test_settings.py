import inspect

import pytest

import etude
from etude import InputError
from etude.config.base import Tag, sections, tagged, validate
from etude.config.commands import COMMANDS
from etude.config.merging import merge_config
from etude.config.signature import with_settings

ANY_RUN = (
    "checker_timeout code_memory sandbox tool_timeout agent_processes judge_key_env memory "
    "batch_tokens concurrency request_timeout api_key_env"
)
TRAINING = (
    f"{ANY_RUN} steps epochs minutes token_budget lr score_truncated save_every keep_checkpoints "
    "checkpoint_folder track shard vocabulary_ring vllm_url"
)
ASKING = f"{ANY_RUN} token_cap"
RESUMABLE = {
    **dict.fromkeys(["train", "distill", "prefer", "search"], TRAINING),
    **dict.fromkeys(["eval", "probe"], ASKING),
    **dict.fromkeys(["remember", "evolve"], f"{ASKING} budget writer_key_env"),
    **{name: f"{ASKING} limit suite_timeout" for name in COMMANDS if name.startswith("make")},
}
FROM_ANY_RUN = (
    "tools environment agent agent_processes max_turns tool_timeout tool_output search_results "
    "embedder time_column judge_model judge_url judge_key_env score_truncated "
    "database chat_template_kwargs prompt_template answer_separator image_size"
)


def assert_tagged(command, tag, names):
    """Of `names`, those that the command has."""
    kind = COMMANDS[command]
    assert tagged(kind, tag) == set(names.split()) & kind.model_fields.keys()


@pytest.mark.parametrize("command", RESUMABLE)
def test_what_may_change_when_a_run_goes_on(command):
    assert_tagged(command, Tag.RESUMABLE, RESUMABLE[command])


@pytest.mark.parametrize("command", ["train", "distill", "prefer"])
def test_what_training_inherits(command):
    budget = "thinking_budget" if command == "train" else ""
    assert_tagged(command, Tag.INHERITED, f"{FROM_ANY_RUN} list_labels {budget}")
    columns = "prompt_column answer_column image_column prompt_template answer_separator"
    assert_tagged(command, Tag.COLUMN, columns)


@pytest.mark.parametrize("command", ["eval", "serve", "remember", "evolve"])
def test_what_asking_a_run_inherits(command):
    assert_tagged(command, Tag.INHERITED, f"{FROM_ANY_RUN} max_tokens confidence thinking_budget")
    inference = "scorer temperature voter plain_vote cases shots recall quantization"
    inference += " expert_memory expert_bits expert_routing kv_bits kv_disk kv_keys"
    assert_tagged(command, Tag.INFERENCE, inference)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_tags_that_every_command_gives_alike(command):
    endpoint = "base_url api_key_env concurrency request_timeout extra_body logprobs"
    assert_tagged(command, Tag.ENDPOINT, endpoint)
    secret = (
        "base_url judge_url writer_url vllm_url api_key_env judge_key_env writer_key_env "
        "api_key tools extra_body remote"
    )
    assert_tagged(command, Tag.SECRET, secret)
    prose = "system fixed goal criteria prompt_template reply_template mask schema"
    assert_tagged(command, Tag.PROSE, prose)
    method = "" if command == "evolve" else "method"
    assert_tagged(command, Tag.CODE, f"tools environment agent scorer {method}")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_setting_has_help_and_one_place_in_it(command):
    kind = COMMANDS[command]
    placed = [*kind.essential, *(name for names in sections(kind).values() for name in names)]
    assert sorted(placed) == sorted(kind.model_fields)
    assert 1 <= len(kind.essential) <= 8
    assert "" not in sections(kind)
    assert all(field.description for field in kind.model_fields.values())


@pytest.mark.parametrize(
    ("name", "given", "stored"),
    [
        ("memory", 8, 8.0),
        ("memory", "1.5", 1.5),
        ("memory", "8GB", 8.0),
        ("memory", "500 mb", 0.5),
        ("memory", "1GiB", 1.073741824),
        ("code_memory", 512, 512),
        ("code_memory", "512MB", 512),
        ("code_memory", "1.5g", 1536),
        ("max_body", "100", 100),
        ("max_body", "100B", 100),
        ("max_body", "4MB", 4_000_000),
        ("max_body", "1.1kB", 1100),
        ("max_body", "1KiB", 1024),
    ],
)
def test_a_size_is_stored_as_its_bare_number(name, given, stored):
    value = validate(COMMANDS["serve"], {name: given}).model_dump(mode="json")[name]
    assert (value, type(value)) == (stored, type(stored))


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("memory", "8XB", "--memory 8XB: must be a size, such as"),
        ("memory", "-1GB", "must be a size"),
        ("memory", "GB", "must be a size"),
        ("memory", "0GB", "greater than 0"),
        ("memory", float("nan"), "finite"),
        ("code_memory", "1KB", "greater than or equal to 32"),
        ("code_memory", 64.5, "valid integer"),
    ],
)
def test_a_bad_size(name, given, words):
    with pytest.raises(InputError, match=words):
        validate(COMMANDS["serve"], {name: given})


def test_arguments_override_a_config_file_unless_they_are_none(tmp_path):
    config = tmp_path / "c.toml"
    config.write_text('lora = 4\nsteps = 9\nmax-tokens = 5\nmemory = "2GB"')
    merged = merge_config(config, {"steps": 2, "max_tokens": None, "lora_alpha": 8})
    assert merged == {"lora": 4, "steps": 2, "max_tokens": 5, "memory": "2GB", "lora_alpha": 8}
    assert validate(COMMANDS["train"], merged).memory == 2


def test_a_function_shows_its_settings_and_gets_only_those_given():
    @with_settings(COMMANDS["probe"])
    def function(name, *, out="here", **settings):
        """Does it.

        Raises:
            InputError: Never.
        """
        return out, settings

    parameters = inspect.signature(function).parameters
    assert list(parameters) == ["name", "out", *COMMANDS["probe"].model_fields]
    assert (parameters["limit"].default, parameters["limit"].annotation) == (None, int | None)
    assert parameters["memory"].annotation == float | str | None
    before_raises = function.__doc__.partition("Raises:")[0]
    assert "seed: Decides the tasks and every sample. Default: `0`." in before_raises
    assert function("a", out=None, seed=0, limit=None) == (None, {"seed": 0})


def test_a_function_of_several_kinds_says_which_have_a_setting():
    kinds = {"app": COMMANDS["make app"], "puzzles": COMMANDS["make puzzles"]}
    doc = with_settings(kinds)(lambda **settings: None).__doc__
    assert "depth: (app) The most" in doc
    assert "seed: Decides" in doc


@pytest.mark.parametrize("command", COMMANDS)
def test_each_public_function_shows_its_settings(command):
    function = getattr(etude, command.split()[0])
    parameters = inspect.signature(function).parameters
    assert parameters.keys() >= COMMANDS[command].model_fields.keys()
    assert all(each.kind is not each.VAR_KEYWORD for each in parameters.values())
    assert all(f"    {name}: " in function.__doc__ for name in COMMANDS[command].model_fields)
