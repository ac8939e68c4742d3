import statistics

import pytest

from latmond.workbench.predict.devices import DeviceSpec, shipped_fits
from latmond.workbench.predict.model import from_parameters
from latmond.workbench.predict.roofline import Job, decode_work, predict_model, predict_work
from scripts import fit_roofline as fit

RESULTS = list(fit.results())
DENSE = [row for row in RESULTS if row.dense]
ROUND = DeviceSpec(name="round", bandwidth_gb_per_second=100, tflops=10, decode_watts=10, prefill_watts=20)
SEVEN = from_parameters(7e9, "int8", 8)


def test_the_shipped_constants_are_the_fit():
    assert shipped_fits() == fit.fit_all(RESULTS)


def test_decode_is_within_a_tenth_with_each_chip_left_out_where_a_plain_roofline_is_not():
    assert (len(DENSE), len({row.chip for row in DENSE})) == (70, 20)
    assert statistics.mean(fit.held_out(RESULTS, row, "decode", lambda r: r.chip) for row in DENSE) < 0.1
    assert statistics.mean(fit.error(row, "decode") for row in DENSE) < 0.1
    assert statistics.mean(fit.plain(row, "decode") for row in DENSE) > 0.3


def test_the_manual_has_todays_errors(pytestconfig):
    assert "\n".join(fit.report(RESULTS)) in (pytestconfig.rootpath / "docs/predict.md").read_text()


def test_flops_and_bytes_by_hand():
    alone, batched = (predict_work(1e10, 1e9, ROUND, batch) for batch in (1, 100))
    keys = ("latency_seconds", "bound", "energy_joules")
    assert [alone[key] for key in keys] == pytest.approx([0.01, "bandwidth", 0.1])
    assert [batched[key] for key in keys] == pytest.approx([0.1, "compute", 0.02])


def test_a_batch_shares_the_weights_until_compute_binds():
    one, eight, many = (predict_model(SEVEN, ROUND, Job(batch=n, context=1)) for n in (1, 8, 1000))
    assert one["decode_tokens_per_second"] == pytest.approx(100 / 7, rel=0.01)
    assert eight["decode_tokens_per_second"] == pytest.approx(800 / 7, rel=0.01)
    assert many["decode_tokens_per_second"] == pytest.approx(10_000 / 14, rel=0.01)
    assert (eight["decode_bound"], many["decode_bound"]) == ("bandwidth", "compute")
    assert eight["kv_cache_bytes"] == 8 * one["kv_cache_bytes"]


def test_latency_and_energy_add_up_the_phases():
    result = predict_model(SEVEN, ROUND, Job(generate=10))
    prefill, step = result["prefill_seconds"], result["decode_seconds"]
    assert result["latency_seconds"] == pytest.approx(prefill + 10 * step)
    assert result["energy_joules"] == pytest.approx(20 * prefill + 100 * step)


def test_one_token_reads_the_active_weights_and_a_large_batch_all():
    model = from_parameters(30e9, "int8", 8, active=3e9)
    read = [decode_work(model, Job(batch=n, context=1)).bytes_moved for n in (1, 500)]
    assert read == pytest.approx([3e9, 30e9], rel=0.01)


def test_what_needs_an_unknown_figure_is_absent():
    result = predict_model(SEVEN, DeviceSpec(name="half", bandwidth_gb_per_second=100), Job())
    assert "decode_tokens_per_second" in result
    assert not result.keys() & {"prefill_tokens_per_second", "latency_seconds", "energy_joules"}
