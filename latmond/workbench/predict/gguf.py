"""A model from a GGUF file, or from all the parts of a split one. Only headers are read, within limits.

The `gguf` package needs numpy, keeps every token of the vocabulary, and trusts the counts in the file.
"""

import math
import os
import re
import struct
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from latmond.core.units import MIB
from latmond.workbench.predict.fields import Fields
from latmond.workbench.predict.model import MAX_LAYERS, Attention, ModelShape, Weights

_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)
_TABLES = ("token_embd.weight", "per_layer_token_embd.weight", "position_embd.weight", "token_types.weight")
# Every nth layer sees the whole context. llama.cpp knows this by architecture, and older files do not say.
_FULL_EVERY = {"gemma2": 2, "gpt-oss": 2, "cohere2": 4, "gemma3n": 5, "gemma3": 6}
MAGIC = b"GGUF"
_MAX_HEADER, _MAX_ENTRIES, _MAX_STRINGS, _MAX_KEPT = 256 * MIB, 65536, 4_000_000, 1024
_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
TYPES = {  # ggml's number: its name, and the weights and bytes of a block.
    0: ("fp32", 1, 4),
    1: ("fp16", 1, 2),
    2: ("q4_0", 32, 18),
    3: ("q4_1", 32, 20),
    6: ("q5_0", 32, 22),
    7: ("q5_1", 32, 24),
    8: ("q8_0", 32, 34),
    10: ("q2_k", 256, 84),
    11: ("q3_k", 256, 110),
    12: ("q4_k", 256, 144),
    13: ("q5_k", 256, 176),
    14: ("q6_k", 256, 210),
    15: ("q8_k", 256, 292),
    16: ("iq2_xxs", 256, 66),
    17: ("iq2_xs", 256, 74),
    18: ("iq3_xxs", 256, 98),
    19: ("iq1_s", 256, 50),
    20: ("iq4_nl", 32, 18),
    21: ("iq3_s", 256, 110),
    22: ("iq2_s", 256, 82),
    23: ("iq4_xs", 256, 136),
    24: ("i8", 1, 1),
    25: ("i16", 1, 2),
    26: ("i32", 1, 4),
    27: ("i64", 1, 8),
    28: ("f64", 1, 8),
    29: ("iq1_m", 256, 56),
    30: ("bf16", 1, 2),
    34: ("tq1_0", 256, 54),
    35: ("tq2_0", 256, 66),
    39: ("mxfp4", 32, 17),
    40: ("nvfp4", 64, 36),
    41: ("q1_0", 128, 18),
}


class GgufTensor(NamedTuple):
    name: str
    kind: str
    parameters: int
    size: int
    offset: int


class _Reader:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._end = file, min(size, _MAX_HEADER)
        self._strings_left = _MAX_STRINGS
        self.position = 0

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > self._end or len(data := self._file.read(count)) < count:
            raise ValueError("its header is cut short, corrupt, or larger than 256 MiB")
        return data

    def number(self, form: str) -> Any:
        return struct.unpack(f"<{form}", self.take(struct.calcsize(form)))[0]

    def text(self) -> str:
        return self.take(self.number("Q"))[:_MAX_KEPT].decode(errors="replace")

    def value(self, kind: int) -> Any:
        """None for what sets no size: lists of text, and lists longer than a model has layers."""
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            raise ValueError(f"its header is corrupt: it has a value of type {kind}")
        kind, count = self.number("I"), self.number("Q")
        if kind in _SCALARS:
            data = self.take(count * struct.calcsize(_SCALARS[kind]))
            return list(struct.unpack(f"<{count}{_SCALARS[kind]}", data)) if count <= MAX_LAYERS else None
        self._strings_left -= count
        if kind != _STRING or self._strings_left < 0:
            raise ValueError(f"its header is corrupt: it has a list of {count} values of type {kind}")
        for _ in range(count):
            self.take(int.from_bytes(self.take(8), "little"))
        return None

    def tensor(self) -> GgufTensor:
        name, rank = self.text(), self.number("I")
        if rank > 4:
            raise ValueError(f"its header is corrupt: a tensor has {rank} dimensions")
        parameters = math.prod(self.number("Q") for _ in range(rank))
        if (kind := self.number("I")) not in TYPES:
            raise ValueError(f"it has a tensor of unknown type {kind}; give --params and --quant instead")
        label, block, size = TYPES[kind]
        return GgufTensor(name, label, parameters, parameters * size // block, self.number("Q"))


def _read_header(path: Path) -> tuple[dict[str, Any], list[GgufTensor]]:
    """Raises ValueError or OSError."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        reader = _Reader(file, size)
        if size < len(MAGIC) or reader.take(4) != MAGIC:
            raise ValueError("not a GGUF file")
        if (version := reader.number("I")) not in (2, 3):
            raise ValueError(f"GGUF version {version} is not supported, only little-endian 2 and 3")
        tensor_count, value_count = reader.number("Q"), reader.number("Q")
        if tensor_count > _MAX_ENTRIES or value_count > _MAX_KEPT:
            raise ValueError(f"its header is corrupt: {tensor_count} tensors and {value_count} fields")
        values = {reader.text(): reader.value(reader.number("I")) for _ in range(value_count)}
        tensors = [reader.tensor() for _ in range(tensor_count)]
    alignment = values.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise ValueError("its header is corrupt: `general.alignment` is no size")
    start = reader.position + -reader.position % alignment
    if (end := max((start + tensor.offset + tensor.size for tensor in tensors), default=0)) > size:
        raise ValueError(f"it is cut short or corrupt: its tensors end at byte {end}, and it has {size}")
    return values, tensors


def _read_parts(path: Path) -> tuple[dict[str, Any], list[GgufTensor]]:
    values, tensors = _read_header(path)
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
            more, its_tensors = _read_header(part)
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


def from_gguf(path: Path) -> ModelShape:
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
    return ModelShape(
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
