"""Reads VitisAI's report of where each node of a model went."""

import json
from pathlib import Path

from latmond.model.probes import CanaryError, Reason

_NPU_NAMES = ("NPU", "DPU", "VAIML")


def _count(value: object) -> int:
    if type(value) is not int or value < 0:
        raise ValueError("expected a count")
    return value


def require_npu_nodes(report: Path) -> None:
    try:
        rows = json.loads(report.read_bytes())["deviceStat"]
        nodes = sum(_count(row["nodeNum"]) for row in rows if row["name"] in _NPU_NAMES)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        why = f"no proof that it runs on the NPU: cannot read {report}; delete its folder to compile afresh"
        raise CanaryError(Reason.WRONG_DEVICE, why) from error
    if not nodes:
        raise CanaryError(Reason.WRONG_DEVICE, f"VitisAI left every node on the CPU; see {report}")
