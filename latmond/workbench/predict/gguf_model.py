"""A model from a GGUF file, or from all the parts of a split one."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from latmond.workbench.predict.fields import Fields
from latmond.workbench.predict.gguf_header import GgufTensor, read_header
from latmond.workbench.predict.model import Attention, Model, Weights

_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)
_TABLES = ("token_embd.weight", "per_layer_token_embd.weight", "position_embd.weight", "token_types.weight")
# Every nth layer sees the whole context. llama.cpp knows this by architecture, and older files do not say.
_FULL_EVERY = {"gemma2": 2, "gpt-oss": 2, "cohere2": 4, "gemma3n": 5, "gemma3": 6}


def _read_parts(path: Path) -> tuple[dict[str, Any], list[GgufTensor]]:
    values, tensors = read_header(path)
    if (count := Fields(values).get("split.count")) <= 1:
        return values, tensors
    if not (name := _SPLIT.fullmatch(path.name)) or int(name[2]) != count:
        raise ValueError(f"it is one of {count} parts, so its name must end like -00001-of-{count:05}.gguf")
    values, tensors = {}, []
    for number in range(1, count + 1):
        part = path.with_name(f"{name[1]}-{number:05}-of-{name[2]}.gguf")
        try:
            if not part.is_file():
                raise ValueError("it is missing")
            more, its_tensors = read_header(part)
        except ValueError as error:
            raise ValueError(f"part {part.name}: {error}") from None
        values = more | values
        tensors += its_tensors
    return values, tensors


def _window(fields: Fields, family: str, layer: int) -> int | None:
    key = "attention.sliding_window_pattern"
    if isinstance(fields.values.get(key), list):
        slides = fields.of_layer(key, layer)
    else:
        slides = (layer + 1) % (fields.get(key) or _FULL_EVERY.get(family, 1))
    return fields.get("attention.sliding_window") or None if slides else None


def _attention(fields: Fields, family: str, width: int, layer: int) -> Attention:
    if not (heads := fields.of_layer("attention.head_count", layer)):
        raise ValueError("it has attention but no `attention.head_count`")
    if rank := fields.get("attention.kv_lora_rank"):
        rope = fields.get("rope.dimension_count")
        return Attention(rank + rope, 2 * heads * (2 * rank + rope))
    window = _window(fields, family, layer)
    sizes = sum(
        (window and fields.get(f"{key}_swa")) or fields.get(key) or width / heads
        for key in ("attention.key_length", "attention.value_length")
    )
    shared = fields.of_layer("attention.head_count_kv", layer) or heads
    borrows = layer >= fields.need("block_count") - fields.get("attention.shared_kv_layers")
    return Attention(0 if borrows else shared * sizes, 2 * heads * sizes, window)


def _state_values(fields: Fields, width: int, parts: set[str]) -> float:
    if "time_mix_key" in parts:
        return width * (fields.need("wkv.head_size") + 2)
    if "ssm_conv1d" not in parts:
        return 0
    inner, state = fields.need("ssm.inner_size"), fields.need("ssm.state_size")
    convolved = inner + 2 * fields.get("ssm.group_count") * state
    return inner * state + convolved * (fields.need("ssm.conv_kernel") - 1)


def _trained_context(fields: Fields) -> int | None:
    """YaRN can be turned on without raising `context_length`."""
    own = fields.hint("context_length")
    if fields.values.get("rope.scaling.type") == "yarn":
        original = fields.hint("rope.scaling.original_context_length") or own
        own = max(own, original * fields.hint("rope.scaling.factor"))
    return int(own) or None


def _role(name: str, tied: bool) -> str:
    if name == "output.weight" or (tied and name == "token_embd.weight"):
        return "head"
    return "tables" if name in _TABLES else "experts" if "_exps." in name else "body"


def from_gguf(path: Path) -> Model:
    """Raises ValueError or OSError."""
    values, tensors = _read_parts(path)
    family = str(values.get("general.architecture"))
    if family == "clip" or not any(tensor.size for tensor in tensors):
        raise ValueError("it holds no language model's weights")
    fields = Fields({key.removeprefix(f"{family}."): value for key, value in values.items()})
    layers, width = fields.layers("block_count"), fields.need("embedding_length")
    generates = fields.flag("attention.causal", True)
    tied = generates and all(tensor.name != "output.weight" for tensor in tensors)
    counts, sizes, kinds = Counter[str](), Counter[str](), Counter[str]()
    blocks: dict[str, set[str]] = {str(layer): set() for layer in range(layers)}
    for tensor in tensors:
        counts[role := _role(tensor.name, tied)] += tensor.parameters
        sizes[role] += tensor.size
        kinds[tensor.kind] += tensor.parameters
        if (name := re.match(r"blk\.(\d+)\.(\w+)", tensor.name)) and name[1] in blocks:
            blocks[name[1]].add(name[2])
    attention, state = [], 0.0
    for layer, parts in enumerate(blocks.values()):
        state += (its_state := _state_values(fields, width, parts))
        # Linear attention names its projection `attn_qkv` too.
        if parts & {"attn_q", "attn_kv_a_mqa"} or ("attn_qkv" in parts and not its_state):
            attention.append(_attention(fields, family, width, layer))
    share = fields.need("expert_used_count") / fields.need("expert_count") if counts["experts"] else 1
    if share > 1:
        raise ValueError("it uses more experts than it has")
    body, head, tables, experts = (
        Weights(counts[k], sizes[k]) for k in ("body", "head", "tables", "experts")
    )
    if not body.size:
        raise ValueError("it holds no layers")
    return Model(
        kinds.most_common(1)[0][0],
        layers,
        width,
        body,
        head,
        tables,
        experts,
        routed_share=share,
        attention=tuple(attention),
        state_values=state,
        generates=generates,
        trained_context=_trained_context(fields),
    )
