"""Sampling by a vLLM server, which is sent the new weights after each update. It follows the routes
of vLLM 0.35, and has run only against a stand-in."""

import asyncio
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError, InputError
from etude.core.extras import quietly, require
from etude.core.files import atomically
from etude.core.sampling import (
    Completion,
    Finish,
    Request,
    Sampling,
    Usage,
    derive_seed,
    until_stop,
)
from etude.core.waiting import together
from etude.engine.forward.tree import Ids
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler, prompt_of, with_calls
from etude.engine.scheduling.run_on import without_run_on
from etude.engine.worker import compute

ADAPTER = "etude"
MAX_CONNECTIONS = 1024
TIMEOUT_SECONDS = 3600
CACHE_RESET_TRIES = 20
SET_UP = "Start vLLM as etude's manual says, under Scaling out."


class VllmSampler:
    """`folder` must have the same path on the server's host."""

    def __init__(self, url: str, model: LocalModel, folder: Path) -> None:
        self._httpx = require("httpx", "vllm")
        limits = self._httpx.Limits(max_connections=MAX_CONNECTIONS)
        self._client = self._httpx.AsyncClient(
            base_url=url.removesuffix("/v1"), timeout=TIMEOUT_SECONDS, limits=limits
        )
        self._model, self._folder, self._name = model, folder, ""
        self._version: int | None = None
        self._updating = asyncio.Lock()
        self._local = LocalSampler(model)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def connect(self) -> None:
        """Before any work is done, it finds a server that cannot be reached or updated."""
        try:
            self._name = (await self._call("/v1/models")).json()["data"][0]["id"]
            await self._call("/reset_prefix_cache", {})
        except (EtudeError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{error} {SET_UP}") from None

    async def _call(self, route: str, body: dict[str, Any] | None = None) -> Any:
        try:
            response = await self._client.request(
                "GET" if body is None else "POST", route, json=body
            )
        except self._httpx.HTTPError as error:
            raise EtudeError(f"Cannot reach vLLM at {self._client.base_url}: {error}.") from None
        if not response.is_success:
            raise EtudeError(
                f"vLLM answers {route} with {response.status_code}: {response.text[:200]}."
            )
        return response

    def _write(self) -> None:
        self._folder.parent.mkdir(exist_ok=True)
        with atomically(self._folder) as path, quietly():
            if self._model.lora:
                self._model.save_adapter(path)
            else:
                self._model.runner.model.save_pretrained(path)

    async def _update(self) -> None:
        async with self._updating:
            if self._version == (version := self._model.version):
                return
            await compute(self._write)
            if self._model.lora:
                own = {
                    "lora_name": ADAPTER,
                    "lora_path": str(self._folder.resolve()),
                    "load_inplace": True,
                }
                await self._call("/v1/load_lora_adapter", own)
            else:
                kwargs = {"weights_path": str(self._folder.resolve())}
                await self._call("/collective_rpc", {"method": "reload_weights", "kwargs": kwargs})
            for _ in range(
                CACHE_RESET_TRIES
            ):  # It refuses while a finished request still holds blocks.
                if (await self._call("/reset_prefix_cache", {})).json()["success"]:
                    self._version = version
                    return
                await asyncio.sleep(0.5)
            raise EtudeError("vLLM cannot drop its cache. No other client may use it.")

    async def sample(self, request: Request) -> list[Completion]:
        if request.constraint is not None:
            if self._model.chat.thinks:
                raise InputError(
                    "vLLM cannot hold a model that thinks to a constraint as the learner does. "
                    "Give --no-constrain, or leave out --vllm-url."
                )
            if request.prefill:  # vLLM would begin the grammar after it.
                return await self._local.sample(request)
        prompt, sampling = prompt_of(request, self._model)
        await self._update()
        made = await together(self._one(request, prompt, sampling, i) for i in range(request.n))
        made = [without_run_on(one, request, self._model.chat) for one in made]
        return [with_calls(one, request, i, self._model.chat) for i, one in enumerate(made)]

    async def _one(
        self, request: Request, prompt: Ids, sampling: Sampling, index: int
    ) -> Completion:
        chat, given = self._model.chat, request.prefill
        body = {
            "model": ADAPTER if self._model.lora else self._name,
            "prompt": [*prompt, *given],
            "max_tokens": max(1, sampling.max_tokens - len(given)),
            "min_tokens": max(0, sampling.min_tokens - len(given)),
            "temperature": sampling.temperature,
            "seed": derive_seed(request.seed, index),
            "stop": list(request.stop),
            "stop_token_ids": sorted(chat.stop_ids),
            # Or the model's generation config would remove tokens, which nothing can correct for.
            "top_p": 1,
            "top_k": 0,
            "min_p": 0,
            "repetition_penalty": 1,
            "logprobs": 0,
            "return_token_ids": True,
        }
        if request.constraint is not None:
            grammar = await compute(self._model.grammars.source, request.constraint)
            # Where the grammar has ended, vLLM's `min_tokens` would leave no token to draw.
            body |= {"structured_outputs": {"grammar": grammar}, "min_tokens": 0}
        (choice,) = (await self._call("/v1/completions", body)).json()["choices"]
        ids, logprobs = (*given, *choice["token_ids"]), tuple(choice["logprobs"]["token_logprobs"])
        finish = Finish.STOP if choice["finish_reason"] == "stop" else Finish.LENGTH
        return Completion(
            text=until_stop(chat.decode(ids), request.stop),
            finish=finish,
            prompt_ids=prompt,
            ids=ids,
            logprobs=logprobs,
            version=self._model.version,
            usage=Usage(len(prompt), len(ids)),
            constraint=request.constraint,
        )
