"""Which of a file's dynamic axes `--batch` and `--size` mean."""

from collections.abc import Iterable, Mapping, Sequence

from latmond.model.probes import CanaryError, Reason

BATCH, SIZE = "--batch", "--size"


def named_axes(
    inputs: Iterable[tuple[str, str, Sequence[int | str | None]]], axes: Mapping[str, int]
) -> dict[str, int]:
    """BATCH becomes each dynamic axis that comes first in an input, and SIZE each other one."""
    meanings: dict[str, str] = {}
    for name, _, shape in inputs:
        for at, size in enumerate(shape):
            if not isinstance(size, int) or size < 0:
                axis = size if isinstance(size, str) and size else f"{name}:{at}"
                if meanings.get(axis) != BATCH:
                    meanings[axis] = SIZE if at else BATCH
    for flag in (BATCH, SIZE):
        if flag in axes and flag not in meanings.values():
            has = ", ".join(meanings) or "none"
            raise CanaryError(Reason.BAD_MODEL, f"the model has no dynamic axis for {flag}; it has {has}")
    swept = {axis: axes[flag] for axis, flag in meanings.items() if flag in axes}
    return swept | {axis: size for axis, size in axes.items() if axis not in (BATCH, SIZE)}
