from reactivex.testing import ReactiveTest as At, TestScheduler as Scheduler

import opencode_rx as oc
from opencode_rx import operators as op


def delta(text, offset, part="one"):
    return oc.TextDelta(oc.Scope(), None, text, part, offset)


def merged(*timed):
    scheduler = Scheduler()
    source = scheduler.create_hot_observable(*timed)
    seen = scheduler.start(lambda: source.pipe(op.merge_deltas(50))).messages
    return [(each.time, each.value.value) for each in seen if each.value.kind == "N"]


def test_no_delta_waits_longer_than_the_window():
    deltas = (At.on_next(time, delta("x", offset)) for offset, time in enumerate([210, 230, 250, 270]))
    assert merged(*deltas) == [(260, delta("xxx", 0)), (320, delta("x", 3))]


def test_another_event_goes_at_once_and_keeps_its_place():
    seen = merged(At.on_next(210, delta("a", 0)), At.on_next(220, "other"), At.on_next(230, delta("b", 1)))
    assert seen == [(220, delta("a", 0)), (220, "other"), (280, delta("b", 1))]


def test_only_adjacent_deltas_of_one_part_merge():
    deltas = [delta("a", 0), delta("b", 0, "two"), delta("c", 1)]
    assert [value for _, value in merged(*(At.on_next(210, each) for each in deltas))] == deltas


def test_an_end_of_either_kind_flushes():
    for end in (At.on_completed(220), At.on_error(220, KeyError())):
        assert merged(At.on_next(210, delta("a", 0)), end) == [(220, delta("a", 0))]
