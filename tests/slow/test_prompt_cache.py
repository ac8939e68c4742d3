"""The real daemon on a real llama-server that fills its prompt cache."""

import random
import time

from latmond.core.units import MIB
from tests.support import smol
from tests.support.gguf_files import write_runnable
from tests.support.own_processes import OwnProcesses, needs_procfs

CACHE_MIB = 200
PACE = ["--sample.interval", "0.05", "--processes.scan-interval", "0.5"]


@needs_procfs
def test_llama_server_filling_its_prompt_cache_raises_nothing(start, tmp_path):
    gguf, tokens = write_runnable(tmp_path / "small.gguf"), random.Random(1)
    with smol.llama_server(gguf, "-t", 1, "-np", 1, "--cache-ram", CACHE_MIB) as server:
        processes = OwnProcesses(tmp_path)  # Another llama-server would add its cache to the bound.
        processes.show(server.pid)
        daemon = start("--canary.cpu", "off", "--path.procfs", processes.path, pace=PACE)

        def own(status):
            return next((row for row in status["leaks"] if row["subject"] == "llama-server"), {})

        daemon.until(lambda _: "cache" in own(daemon.status()))
        time.sleep(1)
        deadline, filled = time.monotonic() + 22, 0
        while time.monotonic() < deadline:
            prompt = [tokens.randrange(300, 1000) for _ in range(200)]
            smol.ask(f"{server.url}/completion", prompt=prompt, n_predict=1)
            row = own(status := daemon.status())
            assert not row["leaking"]
            filled = row["cache"]["filled_bytes"]
        assert row["cache"]["fits"]
        assert row["cache"]["bound_bytes"] < 3 * CACHE_MIB * MIB
        assert filled > CACHE_MIB * MIB / 4
        assert row["growth_bytes_per_second"] > 0
        assert "llama-server" not in [each["subject"] for each in status["memory_findings"]]
        assert "llama-server" not in [each["subject"] for each in status["incidents"]]
