"""Other people's real files, which the repository does not hold."""

from pathlib import Path

import pytest

from latmond.core.errors import InputError
from latmond.core.units import MIB
from tests.support.series import series_in

FOLDER = Path(__file__).parents[4] / "shared/captures/formats"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared is absent")

MESSAGES = {
    "grafana_latency_header_removed.csv": "pass --unit",
    "grafana_raw_joined.csv": "pass --unit bytes",
    "grafana_tab_resaved.csv": "pass --unit",
    "llama_bench_docs.csv": "line 2 has 27 values, but the header names 26",
    "nvidia_smi_header.csv": "no usable column",
    "nvidia_smi_noheader.csv": "pick with --column",
    "prometheus_bare_result.json": "pass --unit",
    "prometheus_query_range_docs.json": "pass --unit",
    "vllm_serve_summary_only.jsonl": "--save-detailed",
}
# The options, the length of each series, and the first value.
RESULTS = {
    "constructed_grafana_sep_formatted.csv": ({}, [119, 120], 0.0694),
    "constructed_grafana_utf16_tab.csv": ({}, [119, 120], 0.0694),
    "grafana_latency_header_removed.csv": ({"unit": "ms"}, [120], 0.18),
    "grafana_raw_joined.csv": ({"unit": "bytes"}, [120] * 5, 16496009216),
    "grafana_tab_resaved.csv": ({"unit": "bytes"}, [100], 4870963200),
    "hyperfine_old_zero_times.json": ({}, [3], 9.06604e-6),
    "hyperfine_two_commands.json": ({}, [3, 3], 13.1484355),
    "llama_bench.json": ({}, [5] * 12, 1.712584119),
    "mprof.dat": ({}, [364], 0.125 * MIB),
    "nvidia_smi_noheader.csv": ({"columns": ["4"]}, [200], 2 * MIB),
    "prometheus_bare_result.json": ({"unit": "s"}, [60, 60], 28),
    "prometheus_query_range_docs.json": ({"unit": "s"}, [3, 3], 1),
    "psrecord_plain.log": ({}, [9, 9], 2426.141 * MIB),
    "vllm_serve_detailed_first10.json": ({}, [10, 1690], 0.059377518),
}


def test_every_file_is_covered():
    assert {path.name for path in FOLDER.iterdir()} == MESSAGES.keys() | RESULTS.keys()


@pytest.mark.parametrize("name", MESSAGES)
def test_message(name):
    with pytest.raises(InputError, match=MESSAGES[name]):
        series_in((FOLDER / name).read_bytes())


@pytest.mark.parametrize("name", RESULTS)
def test_result(name):
    hints, lengths, first = RESULTS[name]
    found = series_in((FOLDER / name).read_bytes(), **hints)
    assert [len(series.values) for series in found] == lengths
    assert found[0].values[0] == pytest.approx(first)
