"""Synthetic latencies, and ways to read what the detector made of them."""

import random

from latmond.detect.latency.detector import LatencyDetector

BASE = 0.01


def noisy(factors, noise=0.02, seed=0):
    rng = random.Random(seed)
    return [BASE * factor * rng.lognormvariate(0, noise) for factor in factors]


def ramp(start, end, count):
    return [start + (end - start) * i / count for i in range(count)]


def feed(detector, samples, **options):
    return [detector.observe(sample, **options) for sample in samples]


def trained(count=400, noise=0.02, seed=1):
    detector = LatencyDetector()
    feed(detector, noisy([1] * count, noise, seed))
    return detector


def alarms(verdicts):
    return [bool(verdict.signals) for verdict in verdicts]


def named(verdicts):
    return set().union(*(verdict.signals for verdict in verdicts))
