"""No view shows another use's bytes, and a value behaves as ordinary memory does."""
import ctypes
import os
import pickle
import queue
import signal
import subprocess
import warnings

import numpy
import pytest
from conftest import MIB, is_shared
from values import Arrays, Life

import slabd
from slabd.multiprocessing import Queue

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


@pytest.fixture
def cache():
    return slabd.connect().create("c", object_size=2 * MIB, min_object_size=64)


@pytest.mark.parametrize("seed", range(4))
def test_random_values_behave_as_if_unpickled(seed):
    Life(Arrays, seed + int(os.environ.get("SEED", 0))).live(100)


def test_a_fork_from_c_is_a_snapshot_and_subprocess_pays_nothing(cache):
    values, (reading, writing) = Queue(), os.pipe()
    values.put(numpy.ones(MIB, "u1"))
    value, obj = values.get(), cache.acquire(size=100)
    view = obj.array()
    view[:] = 1
    subprocess.run(["true"], check=True)
    assert is_shared(value.ctypes.data)
    if not (pid := ctypes.PyDLL(None).fork()):
        os.read(reading, 1)
        os.closerange(3, 1000)
        os._exit(int(value.max() + view.max()))
    value[:] = view[:] = 5
    assert is_shared(view.ctypes.data)
    del value
    values.put(numpy.full(MIB, 9, "u1"))
    os.write(writing, b".")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 2 and values.get().min() == 9


@pytest.mark.parametrize("view", [
    lambda obj: numpy.ndarray(64, "u1", buffer=obj),
    lambda obj: numpy.ndarray(64, "u1", buffer=memoryview(obj)),
    lambda obj: numpy.ndarray(8, "u1", buffer=memoryview(obj)[8:])])
def test_a_view_that_gives_its_buffer_back_still_keeps_the_object(cache, view):
    with cache.acquire(size=64) as obj:
        obj.array()[:] = 1
        array = view(obj)
        with pytest.raises(BufferError):
            obj.publish()
    cache.acquire(size=64).array()[:] = 9
    assert array[0] == 1
    del array, obj
    assert cache.info()["active_objects"] == 0


@pytest.mark.parametrize("size", [64, MIB])
def test_a_write_that_ignores_the_read_only_mark_is_private(cache, size):
    obj = cache.acquire(size=size)
    obj.array()[:] = 7
    handle = obj.publish()
    array = cache.borrow(handle).array()
    ctypes.memset(array.ctypes.data, 0, size)
    assert not array.flags.writeable and cache.borrow(handle).array().min() == 7


@pytest.mark.parametrize("view", [lambda job: job.array(), lambda job: job.load()])
@pytest.mark.parametrize("is_clone", [False, True])
def test_a_failed_job_comes_again_at_once_and_its_view_is_left_alone(cache, view, is_clone):
    jobs, obj = cache.queue("jobs", max_deliveries=2), cache.dump(numpy.full(MIB, 7, "u1"))
    jobs.send(cache.dump(0))
    jobs.receive().release()
    jobs.send(obj.clone() if is_clone else obj, meta=b"label")
    obj.release()
    with pytest.raises(KeyError), jobs.receive() as job:
        kept = view(job)
        raise KeyError
    with jobs.receive(0) as job:
        assert (job.sequence, job.deliveries, job.meta, job.load().min()) == (1, 2, b"label", 7)
    for other in cache.acquire_many(3, size=len(job)):
        other.array()[:] = 9
    assert kept[MIB // 2] == 7 and jobs.stats()["leased"] == 0


def test_to_drop_a_job_that_will_come_again_is_warned_of(cache):
    for name, deliveries in ("once", 1), ("twice", 2):
        jobs = cache.queue(name, max_deliveries=deliveries)
        jobs.send(cache.dump(1))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            jobs.receive()
        assert [each.category for each in caught] == [ResourceWarning] * jobs.qsize()
        assert jobs.qsize() == deliveries - 1


def test_load_refuses_what_is_no_value(cache):
    jobs = cache.queue("jobs")
    jobs.send(cache.dump(numpy.ones(MIB, "u1")), length=MIB)
    for obj in jobs.receive(), cache.acquire(size=3), cache.acquire(size=1000):
        with pytest.raises(ValueError, match="holds no value"):
            obj.load()
    with pytest.raises((pickle.PicklingError, AttributeError)):
        cache.dump(lambda: 0)
    with pytest.raises(OSError, match="2097152"):
        cache.dump(bytes(2 * MIB))


@pytest.mark.parametrize("error", [TimeoutError, BlockingIOError, InterruptedError])
def test_a_signal_handlers_exception_comes_out_of_every_wait(error):
    def interrupt(*_):
        raise error("from the handler")

    cache = slabd.connect().create("c", object_size=64, limit=2)
    empty, full, values, crowded = cache.queue("e"), cache.queue("f", depth=1), Queue(), Queue(1)
    full.send(cache.acquire())
    crowded.put(1)
    obj, previous = cache.acquire(), signal.signal(signal.SIGALRM, interrupt)
    try:
        for wait in (empty.receive, lambda: full.send(obj), lambda: cache.acquire(None),
                     lambda: list(empty), values.get, lambda: crowded.put(2)):
            with pytest.raises(error, match="from the handler"):
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                wait()
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("broadcast", [False, True])
def test_send_many_loses_nothing_of_an_iterator(cache, broadcast):
    jobs, got = cache.queue("jobs", depth=2, broadcast=broadcast), []
    if broadcast:
        jobs.subscribe()
    objects = map(cache.dump, range(7))
    while jobs.send_many(objects):
        got += [obj.load() for obj in jobs.receive_many(9)]
    assert got == list(range(7))


def test_a_label_does_not_keep_its_image_and_to_keep_images_never_fails():
    values, kept = Queue(limit_bytes=8 * MIB), []
    values.put((numpy.ones(MIB, "u1"), numpy.arange(4)))
    kept.append(values.get()[1])
    assert slabd.connect().call("io.slabd.ListCaches")["caches"][0]["active_objects"] == 0
    for number in range(40):
        values.put_nowait(numpy.full(MIB if number % 8 else 8 * MIB - 1000, number, "u1"))
        kept.append(values.get())
    assert all((array == number).all() for number, array in enumerate(kept[1:]))


def test_a_get_may_find_slabs_that_its_process_has_never_seen():
    values = Queue(limit_bytes=16 << 30)
    values.put(numpy.ones(MIB, "u1"))
    if not (pid := os.fork()):
        for _ in range(1500):
            values.put(bytes(64 << 10))
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0 and values.get().all()


def test_with_its_daemon_gone_a_put_says_so():
    with slabd.private_daemon():
        values = Queue()
    for put in values.put, values.put_nowait:
        with pytest.raises(slabd.CacheGoneError, match="daemon of this Queue has ended"):
            put(numpy.ones(MIB))
    with pytest.raises(queue.Empty):
        values.get_nowait()
