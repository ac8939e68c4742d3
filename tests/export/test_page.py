from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.units import GIB, MIB
from latmond.export.page import sections
from latmond.export.page.chart import chart
from latmond.export.page.document import page_of
from latmond.export.page.markup import ago, serialise, tag
from latmond.export.page.verdict import headline, notes, verdict
from latmond.model.alerts import Alert, Severity
from latmond.model.probes import Failure, Reason
from latmond.model.readings import MemoryUse
from latmond.model.readings import Quantity as Q
from latmond.model.records import Incident, Kind
from latmond.model.snapshot import RECENT_PROBES, HistoryView, Point
from latmond.notify.message import Message
from tests.support.engine import EngineHarness, probe, sample

MEMORY = sample((Q.MEMORY_TOTAL, 64 * GIB), (Q.MEMORY_AVAILABLE, 16 * GIB))


def words(element):
    return " ".join(" ".join(element.itertext()).split())


def lines(snapshot, kind):
    """The points of each line of that kind in the first canary's chart."""
    paths = chart(snapshot.canaries[0], snapshot.timestamp).findall(f".//path[@class='{kind}']")
    return [
        [tuple(map(float, p.split(","))) for p in path.get("d")[1:].removesuffix("h0").split()]
        for path in paths
    ]


@given(st.text(st.sampled_from("<>&\"'/=; ab"), min_size=1))
def test_a_string_stays_text(text):
    read = ElementTree.fromstring(serialise(tag("p", text, tag("b", text), None, text)))
    assert (read.text, [(each.tag, each.text, each.tail) for each in read]) == (text, [("b", text, text)])


def test_before_the_first_sample_nothing_is_made_up():
    snapshot = EngineHarness().snapshot
    assert "<title>Learning · latmond</title>" in page_of(snapshot)
    assert words(sections.memory(snapshot)) == "Memory Too early for a forecast."
    assert sections.canaries(snapshot).findall(".//dd") == []
    assert sections.devices(snapshot) is sections.processes(snapshot) is notes(snapshot) is None


def test_a_slowdown_is_drawn_to_scale_and_its_culprit_comes_first():
    harness = EngineHarness()
    assert headline(harness.step(probe(0.002), 200)) == ("healthy", "Healthy")
    load = sample((Q.PROCESS_CPU, 0.5, "hog"), (Q.PROCESS_THROTTLED, 0.9, "hog"))
    snapshot = harness.step(probe(0.008), 50, pressure=load)
    said = words(verdict(snapshot))
    assert said.startswith("Slow This machine is slow")
    assert f"Culprit hog What to do {snapshot.summary.diagnosis.advice}" in said
    assert "hog culprit 0.50" in words(sections.processes(snapshot))
    assert "Slowdown, last 5 probes 4.00\u00d7 Latest probe 8 ms Baseline 2 ms 10 ms 5 ms 0" in words(
        sections.canaries(snapshot)
    )
    [latency], [baseline] = lines(snapshot, "latency"), lines(snapshot, "baseline")
    assert (latency[0], latency[-1], baseline[-1]) == ((0, 160), (1000, 40), (1000, 160))
    [alarm] = chart(snapshot.canaries[0], snapshot.timestamp).iter("rect")
    assert 800 < int(alarm.get("x")) < 900


def test_a_leak_is_never_under_a_green_headline_and_has_a_forecast():
    harness = EngineHarness()
    for count in range(300):
        leak = sample(uses=[MemoryUse("server", GIB + 5 * count * MIB)])
        snapshot = harness.step(probe(0.002), memory=MEMORY, processes=leak)
    assert (snapshot.summary.state, headline(snapshot)) == ("healthy", ("warning", "Memory is leaking"))
    assert words(sections.memory(snapshot)) == (
        "Memory server leaking Runs out in 4.55 h Growth 3.52 GiB/h Holds 2.46 GiB Host 48 GiB of 64 GiB"
    )


def test_a_regression_is_never_under_a_green_headline():
    harness = EngineHarness()
    harness.step(probe(0.002, runtime="old"), 300)
    snapshot = harness.step(probe(0.004), 300)
    assert headline(snapshot) == ("warning", "Slower since an upgrade")
    assert "baseline accept" in words(notes(snapshot))


def test_the_history_is_bounded_and_shared_between_snapshots():
    harness = EngineHarness()
    recent = harness.step(probe(0.002), RECENT_PROBES + 10).canaries[0].recent
    assert (len(recent), recent[-1].timestamp) == (RECENT_PROBES, harness.time.clock.wall())
    assert harness.step().canaries[0].recent is recent


def test_no_line_crosses_a_failure_and_none_survives_a_long_sleep():
    harness = EngineHarness()
    harness.step(probe(0.002), 10)
    harness.step(Failure(Reason.TIMEOUT, "hung"))
    assert [len(line) for line in lines(harness.step(probe(0.002), 5), "latency")] == [10, 5]
    harness.time.offset += 8 * 3600
    assert [len(line) for line in lines(harness.step(probe(0.002), 3), "latency")] == [3]


def test_a_clock_set_back_leaves_the_history_in_order():
    harness = EngineHarness()
    harness.step(probe(0.002), 20)
    harness.time.offset -= 52
    times = [point.timestamp for point in harness.step(probe(0.002), 20).canaries[0].recent]
    assert (len(times), times) == (30, sorted(times))


_SECONDS = st.floats(1e-9, 1e4)


@given(st.lists(st.tuples(_SECONDS, st.none() | _SECONDS, st.booleans(), st.booleans()), min_size=1))
def test_every_probe_lies_inside_the_chart(probes):
    snapshot = EngineHarness().step()
    recent = tuple(Point(snapshot.timestamp - len(probes) + at, *each) for at, each in enumerate(probes))
    snapshot = replace(snapshot, canaries=(replace(snapshot.canaries[0], recent=recent),))
    assert sum(map(len, lines(snapshot, "latency"))) == len(probes)
    for line in lines(snapshot, "latency") + lines(snapshot, "baseline"):
        assert all(0 <= x <= 1000 and 0 <= y <= 200 for x, y in line)


@pytest.mark.parametrize("kind", Kind)
def test_an_ongoing_incident_is_listed_before_newer_ones(kind):
    snapshot = EngineHarness().step()
    now = snapshot.timestamp
    over = [Incident(kind, "past", now - 120, now - 90, cause="memory_pressure")] * 12
    history = HistoryView((*over, Incident(Kind.LEAK, "server", now - 7200)))
    first, second, *rest = map(words, sections.incidents(replace(snapshot, history=history)).iter("li"))
    assert (first, len(rest)) == ("Leak server ongoing 2 h ago", 6)
    assert second.endswith("past 2 min ago , for 30 s memory pressure")


def test_a_message_s_link_leads_to_its_incident():
    snapshot = EngineHarness().step()
    incident = Incident(Kind.LEAK, "server", snapshot.timestamp)
    alert = Alert("LatmondMemoryLeak", Severity.INFO, "memory", 0, "", incident=incident.id)
    anchor = Message.about(alert, "box", "http://box/", 0).link.partition("#")[2]
    listed = sections.incidents(replace(snapshot, history=HistoryView((incident,))))
    assert words(listed.find(f".//li[@id='{anchor}']")).startswith("Leak server")


def test_ages_are_whole_numbers():
    ages = {-5: "1 s", 112.2: "112 s", 200: "3 min", 5400: "90 min", 9500: "3 h", 300000: "3 d"}
    assert {seconds: ago(seconds).removesuffix(" ago") for seconds in ages} == ages
