"""A name that holds markup, quotes or terminal escapes stays text wherever the daemon shows it."""

import itertools
import json
import sys
from html.parser import HTMLParser

import pytest

from latmond.core.units import GIB
from tests.support.daemon import LATMOND, Metrics, eventually, get, latmond
from tests.support.llm import ollama, serving
from tests.support.procfs import small_host

NAME = "<blink>[bold]\"'\\%s{0}\x1b]0;x\x07\x9b2J\u202e\nup 1"
SHOWN = "<blink>[bold]\"'\\%s{0}\ufffd]0;x\ufffd\ufffd2J\ufffd up 1"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.skipif(sys.platform != "linux", reason="needs a synthetic /proc")
def test_a_culprit_s_and_a_model_s_name_stay_text(spawn, tmp_path):
    host, log, steps = small_host(tmp_path / "host"), tmp_path / "log", itertools.count(1)
    with serving(ollama() | {"/api/ps": {"models": [{"name": NAME}]}}) as fake, log.open("w") as file:
        (config := tmp_path / "a.toml").write_text(
            f'state_dir = "state"\npath.procfs = "{host.procfs}"\npath.sysfs = "{host.sysfs}"\n'
            f'llm.url = "{fake.url}"\nlog.format = "console"\nweb.listen_address = "127.0.0.1:0"\n'
            'sample.interval = 0.1\nprocesses.scan_interval = 0.1\ncanary = { cpu = "off", gpu = "off" }\n'
        )
        spawn(*LATMOND, "run", "--config", config, stderr=file)
        url = eventually(lambda: log.read_text().partition("url=")[2].split()[:1], "the start")[0]

        def culprit():
            step = next(steps)
            host.process(50, "python3", ["python3", f"/srv/{NAME}"], rss=9 * GIB, cpu=step * 0.4)
            host.pressure("cpu", 12 + step * 0.09)
            return json.load(get(f"{url}/api/status"))["verdict"].get("diagnosis", {}).get("culprit")

        assert eventually(culprit, "the culprit") == SHOWN
        page, metrics = Page(get(url).read().decode()), get(f"{url}/metrics").read().decode()
        wide = {"COLUMNS": "400"}
        printed = [latmond("status", "--url", url, env=wide).stdout]
        eventually(lambda: "blink" in latmond("incidents", "--config", config).stdout, "the incident")
        printed += [latmond(name, "--config", config, env=wide).stdout for name in ("incidents", "doctor")]
    assert ("blink" in page.tags, page.text.count(SHOWN) >= 3) == (False, True)
    assert Metrics(metrics).one("llm_model_loaded", model=SHOWN)
    assert Metrics(metrics).one("process_memory_bytes", process=SHOWN) == 9 * GIB
    assert [SHOWN in text for text in printed] == [True] * 3
    assert "blink" in log.read_text()
    for text in (*printed, log.read_text(), page.text, metrics):
        assert all(line.isprintable() and not line.startswith("up 1") for line in text.split("\n"))
