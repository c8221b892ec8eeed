"""Queues, size classes, read-only attachments, temporary caches and arrays."""
import asyncio
import gc
import multiprocessing
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time

import numpy
import pytest
from conftest import eventually

import slabd


@pytest.fixture
def cache():
    return slabd.connect().create("c", object_size=4096, limit=8)


def active(cache):
    return cache.info()["active_objects"]


def filled(cache, text):
    obj = cache.acquire(size=len(text))
    memoryview(obj)[:] = text
    return obj


def test_a_queue_keeps_order_and_a_failed_send_leaves_the_object(cache):
    queue, third = cache.queue("q", depth=2), filled(cache, b"three")
    assert queue.send_many([filled(cache, b"one"), filled(cache, b"two"), third]) == 2
    for timeout, error in (0, BlockingIOError), (0.01, TimeoutError):
        with pytest.raises(error):
            queue.send(third, timeout)
    assert queue.qsize() == queue.info()["waiting"] == 2
    assert select.select([queue], [], [], 0)[0]
    assert [(bytes(obj), obj.sequence) for obj in queue.receive_many(5)] == [(b"one", 0), (b"two", 1)]
    queue.send(third, length=3)
    assert bytes(cache.open_queue("q").receive()) == b"thr"
    with pytest.raises(TimeoutError):
        queue.receive(0.01)
    queue.close()
    cache.destroy_queue("q")
    with pytest.raises(FileNotFoundError):
        cache.open_queue("q")
    with pytest.raises(TypeError, match="colour"):
        cache.queue("q", colour=1)


def test_an_unfinished_job_comes_again_and_a_finished_one_does_not(cache):
    queue = cache.queue("q", max_deliveries=9)
    queue.send(filled(cache, b"job"))
    with pytest.raises(KeyError), queue.receive(0) as job:
        view = job.array()
        raise KeyError
    assert queue.qsize() == 1
    del view
    queue.receive(0)
    queue.receive(0).requeue()
    with slabd.connect().open("c") as other:
        job = other.open_queue("q").receive(0)
    with queue.receive(0) as job:
        view = job.array()
        assert job.deliveries == 5
    cache.close()
    del view
    assert active(cache) == 0
    with pytest.raises(ValueError, match="closed"):
        queue.receive()


def test_a_broadcast_lends_read_only_and_counts_what_was_dropped(cache):
    queue = cache.queue("q", broadcast=True)
    queue.subscribe(1, drop_oldest=True)
    queue.send_many([filled(cache, b"old"), filled(cache, b"new")])
    with queue.receive() as obj:
        assert (bytes(obj), obj.dropped, obj.readonly) == (b"new", 1, True)
        with pytest.raises(ValueError, match="did not come from a work queue"):
            obj.requeue()


def test_an_object_that_waits_to_be_sent_is_out_of_other_threads_reach(cache):
    queue, obj = cache.queue("q", depth=1), filled(cache, b"second")
    queue.send(cache.acquire())
    sender = threading.Thread(target=queue._open().send, args=(obj, None, -1))
    sender.start()

    def is_refused():
        try:
            return not obj.__enter__()
        except ValueError:
            return True

    eventually(is_refused)
    for use in obj.release, obj.array, obj.offer:
        with pytest.raises(ValueError, match="handed on"):
            use()
    obj.__exit__()
    queue.receive()
    sender.join()
    assert bytes(queue.receive()) == b"second"


def test_threads_that_race_for_one_object_give_it_up_once(cache):
    queue = cache.queue("q")
    for _ in range(200):
        obj, start = cache.acquire(), threading.Barrier(3)

        def race(use):
            start.wait()
            try:
                use(obj)
            except (ValueError, BufferError):
                pass

        threads = [threading.Thread(target=race, args=(use,))
                   for use in (queue.send, slabd.Object.release, bytes)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        obj.release()
        if queue.qsize():
            queue.receive()
    assert active(cache) == 0
    assert getattr(sys, "_is_gil_enabled", lambda: True)() != ("t" in sys.abiflags)


def test_many_with_blocks_leave_none_alive(cache):
    for _ in range(20000):
        with cache.acquire() as obj:
            view = memoryview(obj)
    assert view.nbytes == 4096


def test_size_classes_and_a_temporary_cache():
    connection = slabd.connect()
    with connection.create("c", object_size=2 << 20, min_object_size=64, temporary=True) as cache:
        assert [len(obj) for obj in cache.acquire_many(2, size=1500)] == [1500, 1500]
        assert len(cache.acquire(None, size=70)) == 70 and len(cache.acquire()) == 2 << 20
        with pytest.raises(OSError, match="above the object_size"):
            cache.try_acquire(size=3 << 20)
        with pytest.raises(OSError, match="size of 0"):
            cache.acquire(size=0)
    eventually(lambda: not connection.call("io.slabd.ListCaches")["caches"])


def write_regardless(reader, handle):
    import ctypes

    array = reader.borrow(handle).array()
    ctypes.memset(array.ctypes.data, 5, 1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_write_through_a_read_only_attachment_reaches_nobody(cache, method):
    reader, handle = slabd.connect().open("c", read_only=True), filled(cache, b"model").publish()
    child = multiprocessing.get_context(method).Process(target=write_regardless, args=(reader, handle))
    child.start()
    child.join()
    assert child.exitcode == 0 and bytes(reader.borrow(handle)) == b"model"
    assert reader.claim(cache.acquire().offer()).readonly


def test_unpickled_caches_share_a_connection_and_are_attachments_of_their_own(cache):
    pickled = pickle.dumps(cache)
    first = pickle.loads(pickled)
    descriptors = len(os.listdir("/proc/self/fd"))
    copies = [pickle.loads(pickled) for _ in range(20)]
    assert len({copy.peer for copy in [first, *copies]}) == 21
    assert len(os.listdir("/proc/self/fd")) == descriptors


@pytest.mark.parametrize("view", [lambda obj: obj.array(numpy.float32, (2, -1))[1], numpy.from_dlpack])
def test_arrays_keep_their_object(cache, view):
    array = view(cache.acquire())
    gc.collect()
    assert active(cache) == 1
    start, size = cache.address_range
    assert start <= array.ctypes.data < start + size
    del array
    assert active(cache) == 0


def test_an_array_has_the_shape_that_was_asked_for_if_it_fits(cache):
    obj = cache.acquire(size=100)
    assert obj.array("int16", (3, 5)).shape == (3, 5) and obj.array("int32", 7).shape == (7,)
    assert obj.array("float64", ()).shape == () and obj.array(shape=[0]).size == 0
    with pytest.raises(ValueError, match="takes 104 bytes, and the object has 100"):
        obj.array("float64", 13)


def test_cancelled_tasks_lose_nothing(cache):
    queue, count = cache.queue("q", depth=2), 300

    async def persist(start):
        """Cancels after more and more turns of the loop, until the task has got there first."""
        for turns in range(1 << 20):
            task = asyncio.ensure_future(start())
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                return task.result()

    async def send(number):
        obj = await persist(lambda: cache.aacquire(size=8))
        obj.array("int64")[0] = number
        await persist(lambda: queue.asend(obj))

    async def send_each(numbers):
        for number in numbers:
            await send(number)

    async def receive_some():
        return [int((await persist(queue.areceive)).array("int64")[0]) for _ in range(count // 3)]

    async def main():
        return await asyncio.gather(*(receive_some() for _ in range(3)),
                                    *(send_each(range(first, count, 10)) for first in range(10)))

    assert sorted(sum(asyncio.run(main())[:3], [])) == list(range(count))
    eventually(lambda: active(cache) == 0)


def test_waiting_tasks_use_no_cpu_and_all_wake(cache):
    empty, full = cache.queue("empty"), cache.queue("full", depth=1)
    full.send(cache.acquire())
    held = cache.acquire_many(7)
    threads = len(os.listdir("/proc/self/task"))

    async def main():
        waits = asyncio.gather(empty.areceive(), empty.areceive(), full.asend(held.pop()),
                               cache.aacquire(), cache.aacquire())
        await asyncio.sleep(0.1)
        used = time.process_time()
        await asyncio.sleep(1)
        assert time.process_time() - used < 0.1 and not waits.done()
        assert len(os.listdir("/proc/self/task")) <= threads
        empty.send_many([held.pop(), held.pop()])
        full.receive()
        held.clear()
        return await asyncio.wait_for(waits, 20)

    assert [result is None for result in asyncio.run(main())] == [False, False, True, False, False]


def test_an_exception_fails_a_job_and_dropping_acknowledges_it(cache):
    jobs = cache.queue("jobs")
    jobs.send_many(cache.acquire_many(3))
    with pytest.raises(RuntimeError), jobs.receive():
        raise RuntimeError
    jobs.receive()
    kept = jobs.receive()
    kept.acknowledge()
    with pytest.raises(ValueError, match="acknowledged"):
        kept.requeue()

    failed = jobs.failed()
    assert failed.receive(0).requeued
    with failed.receive(0) as job:
        assert (job.sequence, job.deliveries, job.died) == (0, 1, False)
    assert failed.qsize() == 0


def test_a_job_fails_with_no_daemon_and_its_queue_can_be_destroyed_under_it(cache):
    jobs = cache.queue("jobs")
    jobs.send_many(cache.acquire_many(2))
    daemon = int(subprocess.check_output(["pgrep", "-P", str(os.getpid()), "-n", "slabd"]))
    os.kill(daemon, signal.SIGSTOP)
    try:
        with pytest.raises(RuntimeError), jobs.receive():
            raise RuntimeError
    finally:
        os.kill(daemon, signal.SIGCONT)
    kept = jobs.receive()
    assert jobs.stats() == {"waiting": 0, "leased": 1, "failed": 1, "senders": 1, "receivers": 1}
    jobs.close()
    cache.destroy_queue("jobs")
    kept.release()


def test_clones_envelopes_replies_and_the_end_of_a_stream(cache):
    jobs, answers = cache.queue("jobs"), cache.queue()
    frame = filled(cache, b"frame")
    view = memoryview(frame)
    with pytest.raises(BufferError):
        frame.clone()
    view.release()
    jobs.send(frame.clone(), meta=b"one", reply_to=answers)
    jobs.send(frame.clone(2), meta=bytearray(b"two"))
    assert frame.readonly and bytes(frame) == b"frame"
    jobs.shutdown()
    first, second = jobs
    assert (bytes(first), first.meta, bytes(second), second.meta) == (b"frame", b"one", b"fr", b"two")
    with pytest.raises(OSError, match="no answer is wanted"):
        second.reply(second)
    first.reply(first)
    assert answers.receive(0).meta == b"one"
    with pytest.raises(BrokenPipeError):
        jobs.send(frame)


def test_a_worker_that_hangs_is_killed_at_its_deadline(cache):
    def hang():
        with jobs.receive() as job:
            jobs.extend(job)
            time.sleep(60)

    jobs = cache.queue("jobs")
    jobs.set_deadline(0.05)
    jobs.send(cache.acquire())
    worker = multiprocessing.get_context("fork").Process(target=hang)
    worker.start()
    worker.join()
    assert worker.exitcode == -signal.SIGKILL and jobs.failed().receive(20).died
