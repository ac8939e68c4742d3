"""Synthetic GGUF files, written by the format's own package."""

import gguf
import numpy as np

Q8_0 = gguf.GGMLQuantizationType.Q8_0
WIDTH = 64
SHAPE = {"block_count": 2, "embedding_length": WIDTH, "attention.head_count": 4, "attention.head_count_kv": 2}


def write_gguf(path, family="llama", fields=(), parts=("attn_q", "ffn_up"), tied=False, **options):
    """Each part of a layer is 64 x 64 in q8_0, or four of those if it holds experts. Embeddings are fp16."""
    writer = gguf.GGUFWriter(path, family, **options)
    for key, value in (SHAPE | dict(fields)).items():
        adders = {list: writer.add_array, str: writer.add_string, float: writer.add_float32}
        adders.get(type(value), writer.add_uint32)(f"{family}.{key}", value)
    writer.add_token_list(["a", "b", "ç"])
    for name in ("token_embd",) if tied else ("token_embd", "output"):
        writer.add_tensor(f"{name}.weight", np.zeros((100, WIDTH), np.float16))
    for layer in range(2):
        for part in parts:
            values = np.zeros((4, WIDTH, WIDTH) if "_exps" in part else (WIDTH, WIDTH), np.float32)
            writer.add_tensor(f"blk.{layer}.{part}.weight", gguf.quantize(values, Q8_0), raw_dtype=Q8_0)
    return _save(writer, path)


def _save(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_runnable(path, width=256, layers=6):
    """A small Llama with random weights, which the real llama-server runs at hundreds of tokens a second."""
    random, writer = np.random.default_rng(1), gguf.GGUFWriter(path, "llama")
    control, as_bytes = ["<unk>", "<s>", "</s>"], [f"<0x{byte:02X}>" for byte in range(256)]
    words = [f"\u2581{number}" for number in range(765)]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(control + as_bytes + words)
    writer.add_token_types([kinds.CONTROL] * 3 + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(words))
    writer.add_layer_norm_rms_eps(1e-5)
    sizes = {"context_length": 4096, "embedding_length": width, "feed_forward_length": 4 * width}
    for key, value in (sizes | {"block_count": layers, "attention.head_count": 4}).items():
        writer.add_uint32(f"llama.{key}", value)
    shapes = {f"attn_{part}": (width, width) for part in ("q", "k", "v", "output")}
    shapes |= {"ffn_gate": (4 * width, width), "ffn_up": (4 * width, width), "ffn_down": (width, 4 * width)}
    shapes |= {"attn_norm": (width,), "ffn_norm": (width,)}
    shapes = {f"blk.{layer}.{part}": shape for layer in range(layers) for part, shape in shapes.items()}
    shapes |= {"token_embd": (1024, width), "output_norm": (width,), "output": (1024, width)}
    for name, shape in shapes.items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            continue
        values = random.standard_normal(shape, np.float32) / 16
        if name == "output":
            values[: -len(words)] = 0  # Then it says only words, which are whole text.
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, Q8_0), raw_dtype=Q8_0)
    return _save(writer, path)
