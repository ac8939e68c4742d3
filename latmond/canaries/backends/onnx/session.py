"""Opens an ONNX Runtime session that is really on its provider.

Left to itself it falls to the CPU, without an error, in three ways: when the provider fails to load, when the
provider lacks some operators, and when a run fails.
"""

import hashlib
import os
import sys
from pathlib import Path
from typing import Any

import onnxruntime as ort

from latmond.canaries.backends.coreml.cache import cached, digest_of
from latmond.canaries.backends.onnx.providers import COREML, CPU, MIGRAPHX, VITIS, WEBGPU
from latmond.canaries.backends.onnx.vitis_report import require_npu_nodes
from latmond.canaries.defaults import has_linux_gpu
from latmond.core.text import describe
from latmond.model.devices import DeviceKind, kind_of
from latmond.model.probes import Canary, CanaryError, Reason

_REPORT = "vitisai_ep_report.json"
_ERRORS_ONLY = 3
_COREML_UNITS = {DeviceKind.CPU: "CPUOnly", DeviceKind.GPU: "CPUAndGPU", DeviceKind.NPU: "CPUAndNeuralEngine"}


def require_provider(provider: str) -> None:
    if provider not in (present := ort.get_available_providers()):
        if sys.platform == "darwin" and provider in (VITIS, MIGRAPHX):
            raise CanaryError(
                Reason.UNAVAILABLE,
                f"this onnxruntime has no {provider}, which is for AMD hardware; on a Mac use "
                'backend = "coreml", or provider = "coreml" for an ONNX file',
            )
        raise CanaryError(
            Reason.UNAVAILABLE,
            f"this onnxruntime has no {provider} in {sys.executable}, only {', '.join(present)}; "
            "set `python` to an environment whose build has it",
        )
    # It takes a software adapter without a word, and does not tell which adapter it has.
    if provider == WEBGPU and sys.platform == "linux" and not has_linux_gpu():
        raise CanaryError(
            Reason.WRONG_DEVICE, f"Linux shows no GPU, so {provider} would run on a software adapter"
        )


def _vitis_options(canary: Canary, path: Path) -> dict[str, str]:
    """Asks for the report of where each node went. Compiling the model writes it into the cache."""
    os.environ["XLNX_ONNX_EP_REPORT_FILE"] = _REPORT
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr((ort.__version__, sorted(canary.provider_options.items()))).encode())
    options = {
        "cache_dir": str(Path(canary.cache_dir, "vitisai")),
        **canary.provider_options,
        "cache_key": digest.hexdigest()[:16],
        "enable_cache_file_io_in_mem": "0",
    }
    Path(options["cache_dir"]).mkdir(parents=True, exist_ok=True)
    return options


def _coreml_options(canary: Canary, path: Path) -> dict[str, str]:
    """Sets a cache named by content: the provider would key it by path, or leave a copy after each kill."""
    options = {"MLComputeUnits": _COREML_UNITS[kind_of(canary.device)], **canary.provider_options}
    if "ModelCacheDirectory" not in options:
        model = repr((str(path), sorted(options.items())))
        options["ModelCacheDirectory"] = str(
            cached(canary.cache_dir, model, digest_of(path) + ort.__version__)
        )
    return options


def _session_options(provider: str, trace: Path | None) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    options.inter_op_num_threads = 1
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "1"))  # Set for every worker.
    if trace:
        options.enable_profiling, options.profile_file_prefix = True, str(trace)
    options.add_session_config_entry("session.disable_prepacking", "1")  # It would copy the weights.
    # VitisAI always leaves the quantising nodes on the CPU, so its report is the guard there.
    if provider not in (CPU, VITIS):
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return options


def open_session(canary: Canary, path: Path, trace: Path | None = None) -> Any:
    """With `trace`, it records each node's time in a file whose name starts so."""
    provider = canary.provider or CPU
    own_options = {VITIS: _vitis_options, COREML: _coreml_options}.get(provider)
    options = own_options(canary, path) if own_options else dict(canary.provider_options)
    try:
        session = ort.InferenceSession(
            str(path), _session_options(provider, trace), [provider], [options], enable_fallback=False
        )
    except Exception as error:  # Its errors share no base class.
        text = describe(error)
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            raise CanaryError(
                Reason.WRONG_DEVICE, f"{provider} would leave part of the model on the CPU"
            ) from error
        # The binding's own RuntimeError and ValueError come from setting the provider up.
        if type(error) in (RuntimeError, ValueError):
            fix = "check its driver, and the canary's `provider_options`"
            raise CanaryError(Reason.UNAVAILABLE, f"{provider} failed to start: {text}; {fix}") from error
        raise CanaryError(Reason.BAD_MODEL, f"cannot load {path.name} as an ONNX model: {text}") from error
    session.disable_fallback()
    if provider not in session.get_providers():
        raise CanaryError(
            Reason.WRONG_DEVICE, f"{provider} failed to load, so the model would run on the CPU"
        )
    if provider == VITIS:
        require_npu_nodes(Path(options["cache_dir"], options["cache_key"], _REPORT))
    return session
