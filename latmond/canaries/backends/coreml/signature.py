"""Reads a Core ML model's inputs and outputs without loading it, and makes inputs that fit."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from latmond.canaries.models.inputs import make_inputs
from latmond.canaries.models.signature import Tensor
from latmond.core.text import describe
from latmond.model.probes import CanaryError, Reason

_SPEC_TYPES = {65552: "float16", 65568: "float32", 65600: "float64", 131104: "int32", 131080: "int8"}
# `predict` would put a float32 copy in the place of a float16 array.
_FED_AS = {name: name for name in _SPEC_TYPES.values()} | {"float16": "float32", "int8": "int32"}
_MIL_VALUE = r"\b(state<)?(?:tensor<(\w+), \[([^\]]*)\]>|(\w+))>? "


class Feature(NamedTuple):
    tensor: Tensor
    """The dtype of anything but an array is its kind, such as `image` or `string`."""
    usual: Sequence[int] = ()
    """The default shape, where an axis is flexible."""
    optional: bool = False


class Signature(NamedTuple):
    inputs: list[Feature]
    outputs: list[Feature]
    stateful: bool
    function: str = "main"


def _array(
    name: str, dtype: str, usual: list[int], ranges: list[list[int]], shapes: list[list[int]]
) -> Feature:
    """An axis is flexible if its range's bounds, or the enumerated shapes, differ on it."""
    usual = usual or (shapes[0] if shapes else [low for low, _ in ranges])
    sizes = ranges or [[shape[at] for shape in shapes if at < len(shape)] for at in range(len(usual))]
    shape = [None if len(set(each)) > 1 else int(size) for size, each in zip(usual, sizes, strict=True)]
    return Feature(Tensor(name, dtype, shape), usual)


def _spec_feature(feature: Any) -> Feature:
    if (kind := feature.type.WhichOneof("Type")) != "multiArrayType":
        found = Feature(Tensor(feature.name, str(kind).removesuffix("Type"), []))
    else:
        array = feature.type.multiArrayType
        found = _array(
            feature.name,
            _SPEC_TYPES.get(array.dataType, "unknown"),
            list(array.shape),
            [[each.lowerBound, each.upperBound] for each in array.shapeRange.sizeRanges],
            [list(each.shape) for each in array.enumeratedShapes.shapes],
        )
    return found._replace(optional=feature.type.isOptional)


def _from_spec(path: Path) -> Signature:
    from coremltools.models.utils import load_spec

    if path.is_dir():  # Given the package itself, `load_spec` rewrites its manifest.
        manifest = json.loads((path / "Manifest.json").read_bytes())
        path = path / "Data" / manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
    whole = load_spec(str(path)).description
    function = whole.defaultFunctionName or "main"
    part = next((each for each in whole.functions if each.name == function), whole)
    inputs, outputs = ([_spec_feature(each) for each in side] for side in (part.input, part.output))
    return Signature(inputs, outputs, bool(part.state), function)


def _schema_feature(row: dict[str, Any]) -> Feature:
    if row["type"] != "MultiArray":
        found = Feature(Tensor(str(row["name"]), row["type"].lower(), []))
    else:
        # Each is JSON inside a string.
        shapes = (json.loads(row.get(key, "[]")) for key in ("shape", "shapeRange", "enumeratedShapes"))
        found = _array(str(row["name"]), row["dataType"].lower().replace("double", "float64"), *shapes)
    return found._replace(optional=row.get("isOptional") == "1")


def _from_metadata(path: Path) -> Signature:
    [whole] = json.loads(path.read_bytes())
    function = whole.get("defaultFunctionName") or "main"
    part = next((each for each in whole.get("functions", ()) if each["name"] == function), whole)
    inputs, outputs = (
        [_schema_feature(row) for row in part[f"{side}Schema"]] for side in ("input", "output")
    )
    return Signature(inputs, outputs, bool(part.get("stateSchema")), function)


def _mil_feature(name: str, dtype: str, sizes: str, attributes: str = "") -> Feature:
    shape = [None if size == "?" else int(size) for size in re.findall(r"\d+|\?", sizes)]
    default = re.search(rf'"DefaultShapes".*?"{name}"\)?, (\[[\d, ]*\])', attributes)
    return Feature(
        Tensor(name, dtype.replace("fp", "float"), shape), json.loads(default[1]) if default else ()
    )


def _from_mil(path: Path) -> Signature:
    text = path.read_text(errors="replace")
    start = re.search(r"^( *)func main<\w+>\(([^)]*)\)(.*)", text, re.MULTILINE)
    if not start:
        raise ValueError("model.mil has no main function")
    body = text[start.end() :].partition(f"\n{start[1]}func ")[0]
    values = re.findall(_MIL_VALUE + r"(\w+)", start[2])
    inputs = [
        _mil_feature(name, dtype or scalar, sizes, start[3])
        for state, dtype, sizes, scalar, name in values
        if not state
    ]
    outputs = []
    for returned in re.findall(r"\} -> \(([^)]*)\)", body)[-1:]:  # Nested blocks end earlier.
        for name in re.findall(r"\w+", returned):
            typed = re.search(rf"tensor<(\w+), \[([^\]]*)\]> {name}\b", start[2] + body)
            outputs.append(_mil_feature(name, *(typed.groups() if typed else ("unknown", ""))))
    return Signature(inputs, outputs, any(state for state, *_ in values))


def _read(path: Path) -> Signature:
    path.stat()
    if path.suffix in (".mlpackage", ".mlmodel"):
        return _from_spec(path)
    if path.suffix != ".mlmodelc":
        raise ValueError("expected a .mlpackage, .mlmodelc or .mlmodel")
    if (path / "metadata.json").exists():
        return _from_metadata(path / "metadata.json")
    if (path / "model.mil").exists():
        return _from_mil(path / "model.mil")
    raise ValueError("it has neither metadata.json nor model.mil to tell its inputs; give the model's source")


def read_signature(path: Path) -> Signature:
    try:
        if not (signature := _read(path)).outputs:
            raise ValueError("it declares no outputs")
    except Exception as error:  # A damaged file can fail protobuf, JSON or any look-up after them.
        why = f"it lacks {describe(error)}" if isinstance(error, KeyError) else describe(error)
        raise CanaryError(Reason.BAD_MODEL, f"cannot read {path.name} as a Core ML model: {why}") from error
    return signature


def inputs_for(features: Sequence[Feature], axes: Mapping[str, int]) -> dict[str, NDArray[Any]]:
    """A flexible axis has the model's default size unless `axes` says otherwise: 1 may not be allowed."""
    tensors, sizes = [], dict[str, int]()
    for tensor, usual, optional in features:
        if tensor.dtype in _FED_AS and tensor.shape:
            tensors.append(tensor._replace(dtype=_FED_AS[tensor.dtype]))
            sizes |= {
                f"{tensor.name}:{at}": size
                for at, (size, declared) in enumerate(zip(usual, tensor.shape, strict=False))
                if declared is None
            }
        elif not optional:
            raise CanaryError(
                Reason.BAD_MODEL,
                f"its input {tensor.name} is of type {tensor.dtype}, and only multi-arrays with a shape can "
                "be made; convert the model with TensorType inputs",
            )
    return make_inputs(tensors, {**sizes, **axes})
