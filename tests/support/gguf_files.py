"""Synthetic GGUF files, written by the format's own package. Their weights are zeros."""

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
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
