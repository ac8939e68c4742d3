"""Synthetic views of LLM servers, for testing what shows them."""

from dataclasses import replace

from latmond.core.units import GIB
from latmond.model.llm import LlmMode, LlmState, LoadedModel, ServerStatus
from latmond.model.requests import ModelSpeed, Request, Source
from latmond.model.snapshot import Histogram, LlmView
from latmond.model.verdicts import Cause, Diagnosis, State
from tests.support.engine import EngineHarness

DEEP = ModelSpeed(
    requests=130,
    loads=1,
    depth=28_000,
    decode_tokens_per_second=21.0,
    usual_tokens_per_second=21.4,
    shallow_tokens_per_second=40.0,
    prefill_tokens_per_second=380.0,
    first_token_seconds=0.6,
    cache_ratio=0.98,
)
CACHE_LOST = Diagnosis(Cause.CACHE_LOST, (), "Keep the start of the prompt the same.")


def server_view(name="llama", **changes):
    loaded = (LoadedModel("/models/qwen3-8b.gguf", 5 * GIB),)
    view = LlmView(
        name=name,
        mode=LlmMode.PASSIVE,
        state=LlmState.LOADED,
        why="its mode is passive",
        failing=False,
        remedy="Set its mode.",
        status=ServerStatus("llama-server", LlmState.LOADED, models=loaded),
        model="",
        completion=None,
        probes=0,
        failures={},
        first_token=Histogram.decades(1),
        url="http://127.0.0.1:8080",
        source=Source("its log"),
        discovered=True,
        device="gpu0",
        verdict=State.HEALTHY,
        speeds={"qwen3-8b": DEEP},
        recent=(Request("qwen3-8b", depth=28_000, generated_tokens=43, decode_seconds=2),),
    )
    return replace(view, **changes)


def snapshot_with(*views, **changes):
    return replace(EngineHarness().snapshot, llms=views, **changes)
