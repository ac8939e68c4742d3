"""Holds the detectors to the scores in the README and in docs/detection.md, on real recordings.

Each file in recordings/ is xz-compressed JSON. A series has its labels, and the `changes` from one sample to
the next as whole multiples of its `unit`, which is in seconds or bytes. docs/detection.md has the method.
"""

import json
import lzma
from itertools import accumulate
from pathlib import Path
from statistics import median

from latmond.core.units import MIB
from latmond.detect.latency.detector import LatencyDetector
from tests.support.latency import alarms, feed
from tests.support.leak import leaking, run

GRACE = 30  # samples after an incident in which an alarm may still be up


def score(suite, detect):
    """Each incident's delay, and the share of healthy samples in alarm. Any wrong alarm fails the test."""
    recordings = json.loads(
        lzma.decompress((Path(__file__).parent / f"recordings/{suite}.json.xz").read_bytes())
    )
    delays, healthy = [], []
    for name, series in recordings.items():
        alarm = detect([count * series["unit"] for count in accumulate(series["changes"])])
        spans = series["unclear"] + [(each["start"], each["end"]) for each in series["incidents"]]
        excused = {at for start, end in spans for at in range(start, end + GRACE)}
        raised = {at for at in range(1, len(alarm)) if alarm[at] and not alarm[at - 1]}
        assert raised <= excused, f"{name} has a false alarm"
        for incident in series["incidents"]:
            during = alarm[incident["due"] : incident["end"]]
            assert any(during), f"{name} has a missed incident"
            delays.append(during.index(True))
            assert all(during[delays[-1] :]), f"{name} has an alarm that clears too soon"
        healthy += [up for at, up in enumerate(alarm) if at not in excused]
    return delays, sum(healthy) / len(healthy)


def test_every_recorded_slowdown_is_caught_with_no_false_alarm():
    delays, in_alarm = score("latency", lambda seconds: alarms(feed(LatencyDetector(), seconds)))
    assert len(delays) == 32
    assert median(delays) <= 6.5
    assert in_alarm < 0.002


def test_every_recorded_leak_is_caught_with_no_false_alarm():
    delays, in_alarm = score(
        "memory", lambda sizes: leaking(run([size / MIB for size in sizes], interval=30))
    )
    assert len(delays) == 12
    assert median(delays) <= 100
    assert in_alarm == 0
