from tests.support.needs import linux_only, module

WEIGHTS = 128 * 2**20


def test_mlx_on_the_cpu(start):
    module("mlx")
    metrics = start("--canary.cpu", "mlx").until_probed()
    assert metrics.all("canary_info", backend="mlx", device="cpu") == [1, 1]
    active, cache, peak = (
        metrics.one("worker_memory_bytes", kind=kind) for kind in ("active", "cache", "peak")
    )
    assert WEIGHTS <= active <= peak < 1.2 * WEIGHTS
    assert cache < 0.3 * WEIGHTS
    assert metrics.one("canary_bandwidth_bytes_per_second", canary="decode") > WEIGHTS / 10
    assert metrics.one("canary_flops_per_second", canary="prefill") > 1e7


@linux_only
def test_a_gpu_that_was_asked_for_and_is_not_there_fails_alone(start):
    module("mlx")
    daemon = start(gpu="mlx")
    daemon.until(lambda m: m.all("saturation_state", device="gpu0", state="failing") == [1, 1])
    metrics = daemon.until_probed(device="cpu")
    assert min(metrics.all("canary_failures_total", device="gpu0", reason="unavailable")) >= 1
    assert metrics.all("canary_latency_seconds_count", device="gpu0") == [0, 0]
    assert {line["why"].split(";")[0] for line in daemon.logged("canary failing")} == {"MLX finds no gpu0"}
