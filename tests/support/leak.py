"""Synthetic memory series in MiB, and ways to read what the leak detector made of them."""

from latmond.core.units import MIB
from latmond.detect.leak.detector import LeakDetector


def run(mebibytes, interval=5.0, limit=None):
    detector = LeakDetector()
    return [
        detector.observe(i * interval, used * MIB, None if limit is None else (limit - used) * MIB)
        for i, used in enumerate(mebibytes)
    ]


def leaking(verdicts):
    return [verdict.leaking for verdict in verdicts]


def ramp(start, per_sample, count):
    return [start + per_sample * i for i in range(count)]


def sawtooth(period, count, phase=0):
    return [14 + 62 * ((i + phase) % period) / period for i in range(count)]
