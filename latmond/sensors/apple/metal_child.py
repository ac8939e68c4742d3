"""Asks Metal, through MLX, how much memory the GPU may use. MLX reads it once for each process."""

import importlib
from typing import Any

from latmond.children.child import answering
from latmond.model.readings import UnavailableError


@answering
def handle(request: dict[str, Any]) -> dict[str, Any]:
    try:
        mx = importlib.import_module("mlx.core")
    except ImportError as error:
        raise UnavailableError(f"the GPU's memory limit needs MLX: {error}") from error
    if not mx.device_count(mx.gpu):
        raise UnavailableError("MLX finds no Metal device")
    return {"working_set": mx.device_info(mx.Device(mx.gpu)).get("max_recommended_working_set_size")}
