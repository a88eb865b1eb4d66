"""Outages and slow links. Time passes on a clock of the test's own."""

import email.utils
import itertools
import pickle
import random
import time
import types
import warnings

import pytest

from tests.support.helpers import ids_of
from tests.support.stores import hang_up, only, records
from tf2torch import from_tfds
from tf2torch.storage.remote import download, retry, waiting

IDS = list(range(20))
PIECE = 64 << 10


@pytest.fixture
def clock(store, monkeypatch):
    clock = types.SimpleNamespace(now=0.0, pauses=[])

    def pause(seconds):
        clock.now += seconds
        clock.pauses.append(seconds)

    members = {**vars(time), "monotonic": lambda: clock.now}
    for module in (retry, waiting, download):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(**members))
    monkeypatch.setattr(retry, "pause", pause)
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.1)
    return clock


def counted(store, padding=0, **options):
    """A dataset whose epoch takes one request."""
    store.put("a", records(IDS, padding))
    dataset = store.dataset("a", **options)
    len(dataset)
    return dataset


def test_an_outage_is_ridden_out_with_a_warning_each_minute(store, clock, monkeypatch):
    dataset = pickle.loads(pickle.dumps(counted(store)))
    faults = itertools.cycle([hang_up, lambda _: (503,), lambda _: (500,), lambda _: (429,)])
    monkeypatch.setattr(retry, "LONGEST_PAUSE", 30)  # for fewer requests
    monkeypatch.setattr(retry, "FIRST_PAUSE", 30)
    store.fault = lambda request: next(faults)(request) if clock.now < 150 else None
    with pytest.warns(UserWarning, match=f"Reading {store.root}/a has failed since") as caught:
        assert ids_of(dataset) == IDS
    assert 2 <= len([each for each in caught if "has failed" in str(each.message)]) <= 3


@only("http")
@pytest.mark.parametrize(("options", "seconds"), [({}, 300), ({"retry_seconds": 20}, 20)])
def test_a_longer_outage_ends_at_retry_seconds_after_pauses_with_jitter(
    store, clock, options, seconds
):
    dataset, state = counted(store, **options), random.getstate()
    store.fault = lambda request: (503,)
    with pytest.warns(UserWarning), pytest.raises(OSError, match=r"HTTP 503.*raise retry_seconds"):
        list(dataset)
    assert (clock.now, random.getstate()) == (pytest.approx(seconds), state)
    assert len(set(clock.pauses)) == len(clock.pauses) and max(clock.pauses) <= 10


@only("http")
def test_a_blip_gives_no_warning_and_is_retried_even_with_no_retry_seconds(store, clock):
    dataset = counted(store, retry_seconds=0)
    store.fault = lambda request: (503,) if len(clock.pauses) < 3 else None
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert ids_of(dataset) == IDS
        store.fault = lambda request: (503,)
        with pytest.raises(OSError, match="after 6 attempts"):
            list(dataset)


@only("http")
def test_retry_seconds_reaches_the_metadata_of_tfds(store, clock):
    store.put("x/dataset_info.json", b"{}")
    store.fault = lambda request: None if request.headers["Range"] == "bytes=0-0" else (503,)
    with pytest.warns(UserWarning), pytest.raises(OSError, match="in 20 s"):
        from_tfds(f"{store.root}/x", "train", retry_seconds=20)


@pytest.mark.filterwarnings("ignore:Reading")
def test_retry_after_is_obeyed_in_both_forms_but_not_past_retry_seconds(store, clock):
    dataset = counted(store)
    asked = iter(["40", email.utils.formatdate(time.time() + 200, usegmt=True), "soon", "9999"])
    store.fault = lambda _: (503, b"", [("Retry-After", x)]) if (x := next(asked, None)) else None
    assert ids_of(dataset) == IDS
    seconds, date, nonsense, _ = clock.pauses
    assert (40 < seconds < 41, 100 < date < 201, nonsense < 1) == (True, True, True)
    assert clock.now == pytest.approx(300)


@pytest.mark.parametrize("fault", ["hang up", 503, 401, 403, 400])
def test_a_wrong_address_or_credentials_fail_within_seconds(store, clock, fault):
    store.fault = hang_up if fault == "hang up" else lambda _: (fault, b"", [("Retry-After", 99)])
    with pytest.raises(OSError, match=f"Could not read {store.root}/a") as caught:
        store.dataset("a")
    assert clock.now <= (10 if fault in ("hang up", 503) else 0)
    assert fault not in (401, 403) or caught.type is PermissionError
    assert len(store.asked) <= 4 * retry.ATTEMPTS  # the client library adds no rounds of its own


def test_a_refusal_in_a_run_is_not_waited_out(store, clock):
    dataset = counted(store)
    for status, error in [(403, PermissionError), (404, FileNotFoundError), (400, OSError)]:
        store.fault = lambda request, status=status: (status,)
        with pytest.raises(error):
            list(dataset)
    assert not clock.pauses


def test_a_token_that_expires_on_its_way_is_retried_but_not_waited_for(store, clock):
    dataset = counted(store)
    store.fault = lambda request: None if clock.pauses else (401,)
    assert ids_of(dataset) == IDS
    store.fault = lambda request: (401,)
    with pytest.raises(PermissionError):
        list(dataset)
    assert clock.now < 10


@only("http", "s3", "gs", "hf")
@pytest.mark.parametrize(("silence", "starts"), [(50, [0]), (61, [0, PIECE, 2 * PIECE])])
def test_only_silence_times_a_request_out_and_it_continues_from_the_byte_reached(
    store, clock, monkeypatch, silence, starts
):
    dataset, asked, arrived = counted(store, 8000, retry_seconds=0), [], []
    add = download.Download.add
    monkeypatch.setattr(download.Download, "add", lambda *x: (add(*x), arrived.append(len(x[1]))))

    def before_piece(request, at):
        start = int(request.headers["Range"].removeprefix("bytes=").partition("-")[0])
        if not at:
            return asked.append(start)
        while sum(arrived) < start + at:
            time.sleep(0.001)
        clock.now += silence
        return store.stall() if silence > 60 else time.sleep(0.15)  # for the client to look

    store.piece, store.before_piece = PIECE, before_piece
    assert (ids_of(dataset), asked) == (IDS, starts)


@only("abfs")
def test_where_progress_cannot_be_seen_a_slow_link_gets_smaller_ranges(store, clock):
    def before_piece(request, at):
        if at:
            clock.now += 61
            store.stall()

    dataset = counted(store, 8000, retry_seconds=0)
    store.piece, store.before_piece = PIECE, before_piece
    assert ids_of(dataset) == IDS
