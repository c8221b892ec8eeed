import errno
import gc
import math
import multiprocessing
import os
import pickle
import signal
import threading

import numpy
import pytest
from conftest import eventually, run_snippets

import slabd


@pytest.fixture
def cache():
    return slabd.connect().create("c", object_size=4096, limit=2)


def active(cache):
    return cache.info()["active_objects"]


def test_options_reach_the_daemon():
    with slabd.connect() as connection:
        cache = connection.create("c", object_size=9, prototype=numpy.uint8([1, 2]), zero=True,
                                  track=True, offer_timeout=math.inf, mode=0o660, reserve=1)
    assert bytes(cache.acquire()) == b"\1\2" + bytes(7)
    info = cache.info()
    assert [info[key] for key in ("offer_timeout_ms", "mode", "track", "poison")] == [
        -1, "0660", True, False]
    cache.prefault()
    cache.verify()


def test_views_are_the_shared_memory_and_borrowed_ones_are_read_only(cache):
    obj = cache.acquire()
    start, size = cache.address_range
    assert start <= numpy.frombuffer(obj, numpy.uint8).ctypes.data < start + size
    numpy.frombuffer(obj, numpy.uint8)[:] = 7
    assert obj.share([cache.peer, 99], length=3) == 1
    with cache.borrow(obj.handle) as frame:
        assert bytes(frame) == b"\7\7\7" and frame.readonly
        with pytest.raises(ValueError, match="read-only"):
            numpy.frombuffer(frame, numpy.uint8)[0] = 1
    assert active(cache) == 0


def test_an_object_with_a_view_cannot_be_given_up(cache):
    obj = cache.acquire()
    view = numpy.frombuffer(obj, numpy.uint8)[10:]
    for give_up in obj.release, obj.offer, obj.publish, lambda: obj.share([]):
        with pytest.raises(BufferError):
            give_up()
    del view
    handle = obj.publish()
    with pytest.raises(ValueError, match="handed on"):
        memoryview(obj)
    cache.revoke(handle)
    assert active(cache) == 0


def test_a_with_block_releases_when_the_last_view_goes(cache):
    with pytest.raises(KeyError), cache.acquire() as obj:
        array = numpy.frombuffer(obj, numpy.uint8)
        raise KeyError
    assert active(cache) == 1
    del array
    assert active(cache) == 0


def test_a_view_keeps_its_object_and_cache_alive_and_dropping_releases(cache):
    with slabd.connect().open("c") as other:
        array = numpy.frombuffer(other.acquire(), numpy.uint8)
        careless = numpy.ndarray(8, numpy.uint8, buffer=other.acquire())
    del other
    gc.collect()
    array[:] = 1
    assert careless.sum() >= 0 and active(cache) == 2
    del array, careless
    assert active(cache) == 0
    eventually(lambda: cache.info()["attachments"] == 1)


def test_errors_are_oserrors_with_the_librarys_sentence(cache):
    with pytest.raises(slabd.CacheFullError, match="limit of 2") as caught:
        cache.acquire_many(3)
    assert pickle.loads(pickle.dumps(caught.value)).errno == errno.ENOSPC
    assert active(cache) == 0
    with pytest.raises(slabd.StaleHandleError, match="out of range"):
        cache.claim(0)
    with pytest.raises(FileNotFoundError, match='"missing"'):
        slabd.connect().open("missing")
    with pytest.raises(ProcessLookupError):
        cache.acquire().offer(12345)

    pickled = pickle.dumps(cache)
    slabd.connect().destroy("c")
    slabd.connect().create("c", object_size=1)
    unpickled = pickle.loads(pickled)
    for use in unpickled.acquire, cache.prefault:
        with pytest.raises(slabd.CacheGoneError):
            use()


def test_close_detaches_though_a_released_object_is_still_named(cache):
    with slabd.connect().open("c") as reader, reader.acquire() as obj:
        peer = reader.peer
    assert cache.acquire().share([peer]) == 0
    eventually(lambda: cache.info()["attachments"] == 1)
    with pytest.raises(ValueError, match="released"):
        obj.array()


def test_misuse_raises_and_does_not_crash(cache):
    obj = cache.acquire()

    class Treacherous:
        def __index__(self):
            obj.release()
            return 1

    for misuse in (slabd.Object, slabd._native.Cache, lambda: object.__new__(slabd.Object),
                   lambda: cache.claim(-1), lambda: cache.claim(1 << 64), lambda: cache.claim("1"),
                   lambda: obj.share(5), lambda: obj.share(iter(int, 1)), lambda: pickle.dumps(obj),
                   lambda: cache.acquire(timeout=-1), lambda: cache.acquire(timeout=math.nan),
                   lambda: slabd.connect().create("a\0b", object_size=1),
                   lambda: slabd.connect().create("m", object_size=1, mode=1 << 32),
                   lambda: obj.offer(length=Treacherous())):
        with pytest.raises((TypeError, ValueError, OverflowError, OSError)):
            misuse()
    cache.close()
    with pytest.raises(ValueError, match="closed"):
        cache.acquire()


def test_a_wait_lets_other_threads_run_and_times_out(cache, monkeypatch):
    held = cache.acquire_many(2)
    with pytest.raises(TimeoutError):
        cache.acquire(timeout=0.02)
    threading.Timer(0.02, held.pop).start()
    assert len(cache.acquire(timeout=None)) == 4096

    # Between slices, other threads would run anyway.
    monkeypatch.setattr(slabd._waiting, "SLICE_SECONDS", 20)
    held.append(cache.acquire())
    threading.Timer(0.02, held[-1].release).start()
    cache.acquire(timeout=20)


@pytest.mark.parametrize("wait", [lambda cache: cache.acquire(timeout=None),
                                  lambda cache: slabd.connect().monitor(lambda event: None)])
def test_a_wait_answers_ctrl_c(cache, wait):
    held = cache.acquire_many(2)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        wait(cache)
    assert active(cache) == len(held)


def test_a_view_inherited_over_fork_is_readable_and_private(cache):
    obj = cache.acquire()
    array = numpy.frombuffer(obj, numpy.uint8)
    array[:] = 5
    if os.fork() == 0:
        cache.acquire().release()
        cache.close()
        array[0] = 9
        status = int(array[1])
        del array, obj
        os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(-1, 0)[1]) == 5
    assert array[0] == 5 and active(cache) == 1


def test_a_child_that_leaves_a_with_block_leaves_its_parents_object_alone(cache):
    with cache.acquire() as obj:
        child = multiprocessing.get_context("fork").Process(target=obj.__exit__)
        child.start()
        child.join()
        assert child.exitcode == 0 and active(cache) == 1


def double(cache, handle):
    with cache.claim(handle) as obj:
        numpy.frombuffer(obj, numpy.uint8)[:] *= 2
        return obj.offer()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_caches_and_handles_pass_through_multiprocessing(cache, method):
    obj = cache.acquire()
    memoryview(obj)[0] = 21
    with multiprocessing.get_context(method).Pool(1) as pool:
        handle = pool.apply(double, (cache, obj.offer(length=1)))
    assert bytes(cache.claim(handle)) == b"*"


def test_the_code_in_the_docs_runs(tmp_path):
    run_snippets(tmp_path, with_torch=False)
