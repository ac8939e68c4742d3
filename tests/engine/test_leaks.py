"""Leaks of subjects that are several processes, from synthetic sizes in MiB by PID."""

from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from latmond.core.units import MIB
from latmond.engine.leaks import LeakTracker
from latmond.model.readings import MemoryUse
from latmond.model.records import LeakRecord


def feed(watch, samples, start=0):
    verdicts = []
    for index, sizes in enumerate(samples, start):
        parts = {(pid, 1.5): size * MIB for pid, size in sizes.items()}
        watch.observe(
            [MemoryUse("app", sum(parts.values()), None, frozenset(parts), parts=parts)], 5 * index, {}
        )
        verdicts.append(watch.views()[0].verdict)
    return verdicts


def shells(index):
    return dict.fromkeys(range(100, 102 + index // 20), 4)


def test_more_processes_of_one_name_are_no_leak():
    watch = LeakTracker()
    assert not any(verdict.leaking for verdict in feed(watch, map(shells, range(1000))))
    assert watch.views()[0].used_bytes == 51 * 4 * MIB


def test_workers_that_each_grow_and_end_are_no_leak():
    samples = ({1: 200, 2 + i // 30: 10 + i % 30} for i in range(1500))
    assert not any(verdict.leaking for verdict in feed(LeakTracker(), samples))


def test_a_leak_keeps_its_own_rate_while_namesakes_come_and_go():
    samples = ({1: 500 + i} | shells(i) | ({2: 300} if i % 100 < 50 else {}) for i in range(600))
    rates = [verdict.leaking and verdict.growth_bytes_per_second for verdict in feed(LeakTracker(), samples)]
    assert rates[170:] == pytest.approx([MIB / 5] * 430)


def test_a_newcomer_that_leaks_is_found():
    samples = ({1: 50} | ({2: 900 + i} if i > 200 else {}) for i in range(500))
    assert feed(LeakTracker(), samples)[-1].growth_bytes_per_second == pytest.approx(MIB / 5)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("after", "leaking"), [({1: 50, 3: 1300}, False), ({4: 50, 2: 1300}, True)])
def test_only_a_restart_of_the_dominant_process_starts_afresh(stored, after, leaking):
    watch = LeakTracker()
    assert feed(watch, ({1: 50, 2: 1000 + i} for i in range(300)))[-1].leaking
    if stored:
        form = TypeAdapter(list[LeakRecord])
        watch = LeakTracker(form.validate_json(form.dump_json(watch.records("processes"))))
    assert feed(watch, [after], 300)[0].leaking is leaking


def test_missing_subjects_are_bounded_and_a_leaking_one_is_kept_longest():
    watch = LeakTracker()
    feed(watch, ({1: 1000 + i} for i in range(300)))
    for index in range(300, 400):
        watch.observe([MemoryUse(f"job {index}", MIB)], 5 * index, {})
    kept = [record.subject for record in watch.records("processes")]
    assert (len(kept), "app" in kept) == (33, True)
    watch.observe([], 2 * 86_400, {})
    watch.observe([], 2 * 86_400 + 5, {})
    assert watch.records("processes") == []


def test_a_record_without_parts_is_carried_on():
    watch = LeakTracker()
    before = feed(watch, ({1: 1000 + i} for i in range(300)))[-1]
    watch = LeakTracker(replace(record, parts=()) for record in watch.records("processes"))
    [after] = feed(watch, [{1: 1300}], 300)
    assert after.leaking
    assert after.evidence.other == before.evidence.other + 5
    assert after == replace(before, evidence=after.evidence)
    assert before.evidence.value <= after.evidence.value <= 300 * MIB
