"""Encodes a snapshot for Prometheus.

prometheus-client checks and escapes every name each time, which would be most of the daemon's work. So it
writes each series once, and from then on only the numbers are filled in.
"""

import itertools
from types import SimpleNamespace
from typing import NamedTuple

from prometheus_client import exposition
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.openmetrics import exposition as openmetrics
from prometheus_client.utils import floatToGoString

from latmond.export.metrics.table import METRICS, PREFIX, Metric
from latmond.model.snapshot import Histogram, Snapshot

TEXT = "text/plain; version=0.0.4; charset=utf-8"
OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"

_FAMILIES = {"counter": CounterMetricFamily, "gauge": GaugeMetricFamily, "histogram": HistogramMetricFamily}
_END = b"# EOF\n"


class _Template(NamedTuple):
    header: bytes
    lines: bytes
    """With a %-placeholder in place of each number."""


_templates: dict[str, dict[tuple[str, tuple[str, ...]], _Template]] = {TEXT: {}, OPENMETRICS: {}}
"""By content type, the templates of the series in the latest snapshot."""


def _template(
    metric: Metric, labels: tuple[str, ...], value: float | Histogram, content_type: str
) -> _Template:
    family = _FAMILIES[metric.type](PREFIX + metric.name, metric.help, labels=metric.source.labels)
    if isinstance(value, Histogram):
        family.add_metric(labels, [(bound, 0) for bound in (*map(floatToGoString, value.bounds), "+Inf")], 0)
    else:
        family.add_metric(labels, 0)
    generate = openmetrics.generate_latest if content_type == OPENMETRICS else exposition.generate_latest
    registry = SimpleNamespace(collect=lambda: [family])
    about, kind, *lines = generate(registry).removesuffix(_END).split(b"\n")[:-1]
    names = [line.rpartition(b" ")[0].replace(b"%", b"%%") for line in lines]
    # All but a histogram's sum are counts.
    return _Template(b"%b\n%b\n" % (about, kind), b" %d.0\n".join(names) + b" %r\n")


def _numbers(value: float | Histogram) -> float | tuple[float, ...]:
    if not isinstance(value, Histogram):
        return float(value)
    return *itertools.accumulate(value.counts), sum(value.counts), float(value.total)


def encode(snapshot: Snapshot, content_type: str = TEXT) -> bytes:
    cached, used, parts = _templates[content_type], {}, []
    for metric in METRICS:
        first = True
        for labels, value in metric.source.rows(snapshot):
            if value is not None:
                key = metric.name, labels
                header, lines = used[key] = cached.get(key) or _template(metric, labels, value, content_type)
                if first:
                    parts.append(header)
                    first = False
                parts.append(lines % _numbers(value))
    _templates[content_type] = used
    return b"".join([*parts, _END] if content_type == OPENMETRICS else parts)
