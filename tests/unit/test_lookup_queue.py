import pytest

from hitproof.service.lookup import Lookup
from hitproof.service.lookup_queue import LookupQueue

HOUR = 3600


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    monkeypatch.setattr(Lookup, "seconds_left", property(lambda self: self.seconds_allowed))


def queue_of(seconds_left, seconds_each, wait=0):
    """The lookups are given oldest first."""
    queue, lookups = LookupQueue(), [Lookup(None, 0, each) for each in seconds_left]
    for _ in range(50):
        queue.learn([Lookup(None, 0, HOUR)] * 4, wait + 4 * seconds_each, 4 * seconds_each)
    for lookup in lookups:
        queue.put(lookup)
    return queue, lookups


def test_with_time_to_spare_every_lookup_is_decided():
    queue, lookups = queue_of([HOUR] * 100, seconds_each=1)
    taken = []
    while queue:
        taken += queue.take()
    assert set(taken) == set(lookups)
    assert not any(each.reply.done() for each in lookups)


def test_under_overload_the_newest_are_decided_and_the_hopeless_are_told_at_once():
    queue, lookups = queue_of([1, 2, 4.1, 5, 6, 7], seconds_each=1)
    assert queue.take() == lookups[:2:-1]
    assert [each.reply.result(0).reason for each in lookups[:2]] == ["overloaded"] * 2
    assert queue.take() == [lookups[2]]


def test_one_slow_batch_never_stops_all_work():
    queue, lookups = queue_of([1, 1], seconds_each=HOUR)
    assert queue.take() == lookups[1:]


def test_a_slow_endpoint_gets_whole_batches():
    queue, lookups = queue_of([1] * 20, seconds_each=0.001, wait=0.8)
    assert queue.take() == lookups[::-1]


def test_a_hung_database_is_soon_forgotten():
    queue, lookups = queue_of([10, 10], seconds_each=1)
    queue.learn(lookups[:1], HOUR, 1)
    assert queue.take() == lookups[::-1]
