"""The work that these machines are for. A canary that only this slows is `busy`, not saturated."""

import fnmatch
import functools
import re
from collections.abc import Iterable

LLM_SERVERS = (
    "llama",
    "llama-server",
    "llama-swap",
    "llamafile*",
    "ollama*",
    "LM Studio*",
    "lm-studio*",
    "llmster",
    "lemonade*",
    "lemond",
    "flm",
    "mlx_lm*",
    "mlx_vlm*",
    "omlx*",
    "vllm*",
    "VLLM::*",
    "sglang*",
    "koboldcpp*",
    "local-ai",
)
OWN_PROCESSES = ("latmond", "latmond_worker.py")


@functools.lru_cache(maxsize=32)
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def matches(name: str, patterns: Iterable[str]) -> bool:
    patterns = tuple(patterns)
    return name in patterns or bool(_expression(patterns).match(name))
