import hashlib
import itertools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from tests.support.helpers import flat
from tf2torch.order.permutation import Permutation
from tf2torch.order.plan import Plan
from tf2torch.order.quotas import Quotas
from tf2torch.order.rounds import cycle
from tf2torch.order.schedule import Batching, Schedule
from tf2torch.order.sequences import edges_of
from tf2torch.order.shuffle import Shuffle

COUNTS = st.lists(st.integers(0, 40), min_size=1, max_size=7).map(np.array)
SHUFFLES = st.one_of(
    st.sampled_from([Shuffle(), Shuffle("global")]),
    st.builds(Shuffle, st.just("block"), st.integers(0, 9), st.integers(1, 50), st.integers(1, 4)),
    st.builds(
        Shuffle,
        *(st.just("block"), st.integers(0, 9), st.integers(1, 50), st.sampled_from([1, 3, 40])),
        *(st.just(True), st.booleans(), st.booleans()),
    ),
)
SHAPES = st.tuples(st.integers(1, 6), st.integers(1, 9))


def batches(schedule, chunk=7):
    ids = iter(flat(lot.tolist() for lot in schedule.lots(chunk)))
    found = [[next(ids) for _ in range(size)] for size in schedule.sizes()]
    assert next(ids, None) is None
    return found


@settings(max_examples=600)
@given(COUNTS, SHUFFLES, SHAPES, st.booleans(), st.booleans())
def test_an_epoch_has_each_record_once_in_equal_steps(counts, shuffle, shape, even, drop_last):
    (world, batch), total = shape, int(counts.sum())
    plan, batching = (
        Plan.of_epoch(edges_of(counts), shuffle, 1, 2),
        Batching(batch, even, drop_last),
    )
    ranks = [batches(Schedule(plan, (), batching, rank, world)) for rank in range(world)]
    ids = flat(flat(ranks))
    assert all(0 < len(step) <= batch for step in flat(ranks))
    if even:
        assert {len(steps) for steps in ranks} == {
            total // (world * batch) if drop_last else -(-total // (world * batch))
        }
    if drop_last:
        assert all(len(step) == batch for step in flat(ranks))
        assert len(set(ids)) == len(ids) > total - world * batch
    else:
        assert set(ids) == set(range(total))
        forced = max(0, len(ranks[0]) * world - total) if even else 0
        assert len(ids) - total == forced < world


@settings(max_examples=200)
@given(COUNTS, SHUFFLES, SHAPES, st.booleans(), st.booleans())
def test_resuming_from_every_step_continues_identically(counts, shuffle, shape, even, drop_last):
    plan, batching = (
        Plan.of_epoch(edges_of(counts), shuffle, 1, 2),
        Batching(shape[1], even, drop_last),
    )
    for rank in range(shape[0]):
        schedule = Schedule(plan, (), batching, rank, shape[0])
        whole = batches(schedule)
        for step in range(len(whole) + 1):
            assert (
                batches(Schedule(plan, schedule.history(step), batching, rank, shape[0]), 3)
                == whole[step:]
            )


@settings(max_examples=500)
@given(
    COUNTS,
    SHUFFLES,
    st.lists(st.tuples(SHAPES, st.floats(0, 1)), min_size=2, max_size=4),
    st.booleans(),
)
def test_after_any_resizes_the_unseen_records_follow(counts, shuffle, legs, even):
    plan, history, seen = Plan.of_epoch(edges_of(counts), shuffle, 1, 2), (), set()
    for number, ((world, batch), part) in enumerate(legs):
        schedules = [
            Schedule(plan, history, Batching(batch, even, False), r, world) for r in range(world)
        ]
        ranks = [batches(schedule) for schedule in schedules]
        taken = len(ranks[0]) if number == len(legs) - 1 else int(part * len(ranks[0]))
        ids = flat(flat(steps[:taken] for steps in ranks))
        assert len(ids) - len(set(ids) - seen) < (world if even else 1)
        seen |= set(ids)
        history = schedules[0].history(schedules[0].first + taken)
    assert seen == set(range(counts.sum()))


@pytest.mark.parametrize("size", [0, 1, 2, 4096, 4097, 8192, 100_003])
def test_a_permutation_has_each_index_once(size):
    assert np.array_equal(np.sort(Permutation(size, 5).take(np.arange(size))), np.arange(size))


def test_a_shuffle_is_statistically_even_and_unrelated_to_its_neighbours():
    size = 200_000
    order, swapped = (
        Plan.of_epoch(np.array([0, size]), Shuffle("global"), *key).sequence.take(np.arange(size))
        for key in [(0, 1), (1, 0)]
    )
    for one, other in [
        (np.arange(size), order),
        (order[:-1], order[1:]),
        (order[:-512], order[512:]),
        (order, swapped),
    ]:
        table = np.histogram2d(one, other, 20)[0]
        assert ((table - table.mean()) ** 2 / table.mean()).sum() < 480  # chi-squared, 361 degrees


def test_ten_billion_records_need_no_table():
    counts = np.full(100_000, 100_000)
    for shuffle in [
        Shuffle("global"),
        Shuffle("block", 1000, 60_000),
        Shuffle("block", 0, 60_000, 8),
    ]:
        plan = Plan.of_epoch(edges_of(counts), shuffle, 0, 0)
        ids = next(
            Schedule(plan, ((512, 64, 1000),), Batching(256, True, False), 1000, 1024).lots(256)
        )
        assert len(set(ids.tolist())) == len(ids) >= 256
        assert 0 <= ids.min() <= ids.max() < 10**10


def test_the_order_that_version_1_states_stand_for_never_changes():
    digest = hashlib.sha256()
    for counts in [np.array([50, 31, 20]), np.array([9000, 0, 4000, 7001])]:
        for shuffle in [
            Shuffle(),
            Shuffle("global"),
            Shuffle("block", 3, 40),
            Shuffle("block", 0, 5000, 8),
        ]:
            plan = Plan.of_epoch(edges_of(counts), shuffle, 3, 4)
            for history in [(), ((3, 8, 2),)]:
                digest.update(
                    repr(
                        batches(Schedule(plan, history, Batching(16, True, False), 1, 2), 999)
                    ).encode()
                )
            digest.update(
                repr(next(cycle(lambda n, p=plan: p, [[11] * 3], 9, 1, 2, 9))[1].tolist()).encode()
            )
    digest.update(repr([Quotas([0.5, 0.2, 0.2, 0.1]).counts(n) for n in range(99)]).encode())
    assert digest.hexdigest()[:16] == "b8579636c1e175ab"


@given(st.lists(st.floats(0.001, 100) | st.just(0.0), min_size=1, max_size=30).filter(any))
def test_quotas_never_fall_and_track_the_weights(weights):
    quotas = Quotas(weights)
    counts = np.array([quotas.counts(slots) for slots in range(300)])
    assert (np.diff(counts, axis=0) >= 0).all()
    assert (counts.sum(1) == np.arange(300)).all()
    assert np.abs(counts - np.outer(np.arange(300), weights) / sum(weights)).max() < 1.5


@settings(max_examples=300)
@given(
    COUNTS.filter(np.any),
    SHUFFLES,
    st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=5), min_size=1, max_size=4),
)
def test_each_round_of_a_cycling_source_has_each_unit_once_through_resizes(counts, shuffle, draws):
    def units(earlier, rank, world):
        lots = cycle(
            lambda n: Plan.of_epoch(edges_of(counts), shuffle, 0, n), earlier, 0, rank, world, 5
        )
        return ((number, i) for number, lot in lots for i in lot.tolist())

    seen = []
    for shape, by_rank in enumerate(draws):
        for rank, taken in enumerate(by_rank):
            seen += itertools.islice(units(draws[:shape], rank, len(by_rank)), taken)
    rounds = 1 + max((number for number, _ in seen), default=0)
    seen += itertools.takewhile(lambda unit: unit[0] < rounds, units(draws, 0, 1))
    assert sorted(seen) == list(itertools.product(range(rounds), range(counts.sum())))
