"""The servers whose processes have no name of their own."""

import re

# A path ends where a title that the process wrote goes on to its arguments, such as a model's file.
_LM_STUDIO = re.compile(rb"(?:(?:(?! [-/~]).)*/)?(?:\.lmstudio|lm-studio/\.internal)/")
LM_STUDIO = b"LM Studio"
_TITLE = re.compile(rb"(?:VLLM|sglang)::\w+|omlx-server")


def server_at(executable: bytes) -> bytes | None:
    """LM Studio runs its models in its own copies of `node` and `llama-server`."""
    return LM_STUDIO if _LM_STUDIO.match(executable) else None


def server_title(title: bytes) -> bytes | None:
    """Only known titles count, since any other could hold a secret."""
    return found[0] if (found := _TITLE.match(title)) else None
