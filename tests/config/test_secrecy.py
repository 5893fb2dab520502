"""Settings are stored, so one that holds a secret is refused, and the secret is not shown."""

import json
import time
from pathlib import Path

import pytest

import etude
from etude.config.secrecy import refuse_secrets, without_secrets
from etude.core.credentials import masked

SECRET = "hunter2Xq9vLm4Zt8Rw1"


@pytest.mark.parametrize(
    "flag, value",
    [
        ("--tools", f"mcp:server postgresql://app:{SECRET}@db"),
        ("--tools", f"mcp:server redis://:{SECRET}@db"),
        ("--tools", f"mcp:server --header 'Authorization: Bearer {SECRET}'"),
        ("--tools", f"mcp:server --header 'Authorization: Basic {SECRET}'"),
        ("--tools", f"mcp:server -H 'X-Api-Key: {SECRET}'"),
        ("--tools", f"mcp:server --password={SECRET}"),
        ("--tools", f"mcp:env GITHUB_TOKEN={SECRET} server"),
        ("--tools", f"mcp:server 'Server=db;Pwd={SECRET};'"),
        ("--tools", f"mcp:server --url=db/sse?key={SECRET}"),
        ("--tools", f"""mcp:server '{{"apiKey": "{SECRET}"}}'"""),
        ("--tools", f"mcp:server sk-{SECRET}"),
        ("--tools", f"mcp:server https://{SECRET}@git.example/shop"),
        ("--tools", f"mcp:server 'app:{SECRET}@tcp(db:3306)/shop'"),
        ("--tools", f"mcp:server --bearer {SECRET}"),
        ("--tools", f"mcp:server 'db/files?sv=1&sig={SECRET}'"),
        ("--checker", f"command:curl -s -u app:{SECRET} db"),
        ("--checker", f"command:mysql -uroot -p{SECRET}"),
        ("--checker", f"command:psql postgresql://app:{SECRET}@db"),
        ("--scorer", f"command:run --token {SECRET}"),
        ("--extra-body", json.dumps({"a": [{"headers": {"x-api-key": SECRET}}]})),
        ("--extra-body", json.dumps({"note": f"Bearer {SECRET}"})),
        ("--extra-body", f'{{"api_key": "{SECRET}"'),
        ("--chat-template-kwargs", json.dumps({"db": {"password": SECRET}})),
        ("--judge-url", f"http://app:{SECRET}@127.0.0.1/v1"),
        ("--api-key-env", SECRET),
    ],
)
def test_it_is_refused_unseen(cli, write, endpoint, flag, value):
    tasks = write("t.jsonl", '{"prompt": "1", "answer": "1"}')
    ran = cli("eval", tasks, "--base-url", endpoint.url, flag, value)
    assert ran.status == 2 and flag in ran.err and SECRET not in ran.err
    assert not Path("runs").exists()


def test_a_key_that_the_shell_has_filled_in_is_known_by_its_value(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    for settings in ({"tools": [f"mcp:server {SECRET}"]}, {"system": f"Use {SECRET}."}):
        with pytest.raises(etude.InputError, match="looks like a key"):
            refuse_secrets(settings)


def test_a_recipe_is_refused_before_it_is_stored(write):
    write("r.toml", f'[[stage]]\ndo = "train"\noptions = {{password = "{SECRET}"}}')
    with pytest.raises(etude.InputError, match="--options holds"):
        etude.recipe("r.toml", out="chain")
    assert not Path("chain").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"tools": ["mcp:server 'postgresql://app:$PASSWORD@db' --token '${TOKEN}'"]},
        {"tools": ["mcp:server --header 'Authorization: Bearer $TOKEN'"]},
        {"tools": ["mcp:npx -y @scope/server http://localhost:8080/@me --max-tokens 100"]},
        {"tools": ["mcp:docker run -u app:staff -p8080:80 server --max-token 9 --cookie true"]},
        {"tools": ["mcp:server --sort-key name --no-password --port 1"]},
        {
            "checker": [
                "command:sort --key=2",
                "command:python -c 'token = input()'",
                r"regex:Bearer \w+",
                "judge:Says password: none",
            ]
        },
        {"extra_body": {"prompt_cache_key": "run-2024-a", "stop_token": "</s>", "top_k": 0}},
        {"extra_body": {"schema": {"properties": {"password": {"type": "string"}}}}},
        {"chat_template_kwargs": {"eos_token": "<|end|>", "bos_token": "BOS"}},
        {"system": "Never reveal a password: say Bearer of bad news. See db://user:pass@host."},
        {"model": "hf-internal-testing/tiny-random-LlamaForCausalLM", "api_key_env": "MY_KEY"},
    ],
)
def test_ordinary_settings_pass(settings):
    assert without_secrets(settings) == settings


@pytest.mark.slow
@pytest.mark.parametrize(
    "piece", ["a", "a=", "://a:", "sk-", "-a ", "eyJ", " ", "bearer ", "a:", "curl "]
)
def test_a_long_setting_is_scanned_quickly(piece):
    started = time.process_time()
    masked(piece * 20_000)
    assert time.process_time() - started < 2
