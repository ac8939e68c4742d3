"""One `[[canaries]]` table."""

import re
from collections.abc import Collection
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, ValidationInfo, model_validator

from latmond.canaries.backends import BACKENDS, FILE_BACKENDS
from latmond.canaries.backends.coreml.compute_units import UNITS, units_for
from latmond.canaries.backends.onnx import providers
from latmond.model.devices import FIRST_GPU, DeviceKind, kind_of
from latmond.model.probes import BUILT_IN_MODELS
from latmond.settings.kinds import AnyCase, AnyPath, Duration, Kind, Label, Section, read_path

_ONLY_FOR = {
    "provider": ("onnx",),
    "provider_options": ("onnx",),
    "axes": FILE_BACKENDS,
    "compute_units": ("coreml",),
}
_CACHE_KEYS = ("cache_key", "cacheKey")


def _one_of(names: Collection[str]) -> tuple[BeforeValidator, AfterValidator, Kind]:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"expected one of {', '.join(names)}")
        return name

    return AnyCase, AfterValidator(check), Kind(", ".join(names))


def _device(name: str) -> str:
    if not re.fullmatch(r"cpu|[gn]pu[0-9]?", name):
        raise ValueError("expected a device such as cpu, gpu0 or npu0")
    return name if name[-1].isdigit() else DeviceKind(name).device()


def _model(value: object, info: ValidationInfo) -> str:
    if isinstance(value, str) and (word := value.strip().lower()) in BUILT_IN_MODELS:
        return word
    return str(read_path(value, info))


def _option(value: object) -> object:
    """ONNX Runtime takes only text, and writes true as 1."""
    return str(int(value) if isinstance(value, bool) else value) if isinstance(value, int | float) else value


Device = Annotated[str, AnyCase, AfterValidator(_device), Kind("cpu, gpu0, npu0, …")]
Switch = Annotated[StrictBool, Kind("true, false", lambda on: str(on).lower())]
_TABLE = Kind("table", lambda _: "")


class ExtraCanary(Section):
    backend: Annotated[str, *_one_of(BACKENDS)]
    """The runtime that runs the model."""
    device: Device | None = None
    """Where the model must run. By default, the device of the provider or compute units, or `cpu`."""
    model: Annotated[str, BeforeValidator(_model), Kind("decode, prefill, path")] | None = None
    """A built-in model, or your own file. By default there is one canary for each built-in model."""
    name: Label | None = None
    """The `canary` label. By default it is the model's name, after `<backend>-` if that is taken."""
    interval: Duration | None = None
    """How often it runs. By default it is `canary.interval`, or 60 s on an NPU."""
    python: AnyPath | None = None
    """Another Python, 3.11 or later, for its worker. That needs numpy and the runtime, but not latmond."""
    verify: Switch = True
    """Whether your own model must keep giving its first output, to 1%. Turn it off for one that samples."""
    wake: Switch = False
    """Whether to probe an NPU that is asleep, which wakes it."""
    resident: Switch | None = None
    """Whether its worker keeps running between probes. By default it does, except on ROCm."""
    provider: Annotated[str, AfterValidator(providers.full_name), Kind("name")] | None = None
    """ONNX: the execution provider. By default it is CPU, MIGraphX or VitisAI, by the device."""
    provider_options: Annotated[dict[str, Annotated[str, BeforeValidator(_option)]], _TABLE] = Field(
        default={}
    )
    """ONNX: options that are passed to the provider unchanged."""
    axes: Annotated[dict[str, Annotated[int, Field(ge=0, strict=True)]], _TABLE] = Field(default={})
    """The size of each dynamic axis, by name or as `input:index`. By default 1, or Core ML's default."""
    compute_units: Annotated[str, *_one_of(UNITS)] | None = None
    """Core ML: what it may use besides the CPU. By default it is `ane`, or what `device` names."""

    @property
    def on_units(self) -> str | None:
        return self.compute_units or units_for(self.device) if self.backend == "coreml" else None

    @property
    def on_device(self) -> str:
        if self.on_units:
            return UNITS[self.on_units].devices[0]
        return self.device or providers.DEVICE_OF.get(self.provider or "", DeviceKind.CPU).device()

    @model_validator(mode="after")
    def _keys_fit_the_backend(self) -> Self:
        for key, backends in _ONLY_FOR.items():
            if getattr(self, key) and self.backend not in backends:
                raise ValueError(f"{key} is only for the {' or '.join(backends)} backend")
        if self.device not in (None, self.on_device):
            if self.compute_units:
                raise ValueError(
                    f"compute_units = {self.compute_units} means {self.on_device}, not {self.device}"
                )
            raise ValueError(f"coreml runs on cpu, gpu0 or npu0, not {self.device}")
        return self

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        device, kinds = self.on_device, BACKENDS[self.backend]
        if kind_of(device) not in kinds:
            raise ValueError(f"{self.backend} runs on {' or '.join(kinds)}, not {device}")
        if self.provider and (kind := providers.DEVICE_OF.get(self.provider)) != kind_of(device):
            if kind:
                raise ValueError(f"{self.provider} runs on the {kind}, not on {device}")
            if not self.device:
                raise ValueError(f"say with `device` where {self.provider} runs")
        if self.name and not self.model:
            raise ValueError("a canary with a name needs a model")
        own_file = self.model and self.model not in BUILT_IN_MODELS
        if own_file and self.backend not in FILE_BACKENDS:
            raise ValueError(f"{self.backend} runs only {' and '.join(BUILT_IN_MODELS)}")
        if self.axes and not own_file:
            raise ValueError("axes are for your own model; the built-in ones have fixed shapes")
        return self

    @model_validator(mode="after")
    def _provider_options_fit(self) -> Self:
        if self.backend != "onnx":
            return self
        device, options = self.on_device, self.provider_options
        later_gpu = kind_of(device) is DeviceKind.GPU and device != FIRST_GPU
        if later_gpu and not options.get("device_id", "").strip():
            raise ValueError(
                f"{device} needs `device_id` in provider_options: the provider's own number for that GPU. "
                "Without it the provider runs on its device 0"
            )
        provider = self.provider or providers.DEFAULT_FOR[kind_of(device)]
        if provider == providers.VITIS and (owned := [key for key in _CACHE_KEYS if key in options]):
            raise ValueError(
                f"remove `{owned[0]}` from provider_options: latmond sets it from the model, "
                "so that an old report cannot hide a fall to the CPU"
            )
        return self
