"""One file for each kind of LLM server."""

from latmond.llm.kind import ServerKind
from latmond.llm.kinds.fastflowlm import FastFlowLm
from latmond.llm.kinds.koboldcpp import KoboldCpp
from latmond.llm.kinds.lemonade import Lemonade, LemonadeWithoutPrefix
from latmond.llm.kinds.llama_server import LlamaServer
from latmond.llm.kinds.llama_swap import LlamaSwap
from latmond.llm.kinds.lm_studio import LmStudio, OlderLmStudio
from latmond.llm.kinds.ollama import Ollama
from latmond.llm.kinds.omlx import Omlx
from latmond.llm.kinds.other import MlxLm, OpenAiCompatible
from latmond.llm.kinds.sglang import SgLang
from latmond.llm.kinds.vllm import Vllm

# They are tried in this order, so one that answers another's routes too must come before it. llama-swap and
# KoboldCpp answer llama-server's; KoboldCpp, Lemonade and FastFlowLM answer Ollama's.
KINDS: tuple[type[ServerKind], ...] = (
    LlamaSwap,
    KoboldCpp,
    LlamaServer,
    Lemonade,
    LemonadeWithoutPrefix,
    FastFlowLm,
    Ollama,
    LmStudio,
    OlderLmStudio,
    Omlx,
    Vllm,
    SgLang,
)
_EVERY: tuple[type[ServerKind], ...] = (*KINDS, MlxLm, OpenAiCompatible)
PROGRAMS = {name: kind for kind in _EVERY for name in kind.programs}
"""The kind of server that each pattern of process names belongs to."""
