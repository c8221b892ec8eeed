"""slabd.multiprocessing.Queue, and the private daemon."""
import gc
import multiprocessing
import os
import pickle
import queue
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy
import pytest
from conftest import METHODS, MIB, cache_names, environment_with_no_daemon, eventually, is_shared

import slabd
from slabd.multiprocessing import JoinableQueue, Queue, Stacked


@pytest.fixture
def start():
    children = []

    def start(target, *args, method="fork"):
        children.append(multiprocessing.get_context(method).Process(target=target, args=args))
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.join()


@pytest.mark.parametrize("kind", [Queue, multiprocessing.Queue])
def test_it_behaves_as_the_standard_one(kind):
    values = kind(2)
    assert values.empty() and not values.full()
    for get in values.get_nowait, lambda: values.get(timeout=0.01), lambda: values.get(True, -1):
        with pytest.raises(queue.Empty):
            get()
    values.put({"a": [1, b"2" * 100000]})
    values.put_nowait(None)
    assert values.full() and values.qsize() == 2
    for put in lambda: values.put_nowait(3), lambda: values.put(3, timeout=0.01):
        with pytest.raises(queue.Full):
            put()
    assert [values.get(), values.get()] == [{"a": [1, b"2" * 100000]}, None]
    values.close()
    values.join_thread()
    for use in values.get, lambda: values.put(1):
        with pytest.raises(ValueError, match="closed"):
            use()


ARRAYS = [numpy.arange(24.0).reshape(2, 3, 4), numpy.arange(6).reshape(2, 3).T, numpy.arange(20)[::3],
          numpy.frombuffer(b"read-only", "u1"), numpy.array(5, ">i2"), numpy.array(["text", "s"]),
          numpy.array(["2020-01-01"], "M8[D]"), numpy.ones(3, [("x", "f4"), ("y", "u1")]),
          numpy.broadcast_to(True, (2, 2))]


def test_arrays_arrive_as_aligned_writable_views_and_go_with_their_last_reference():
    values = Queue()
    values.put([b"x", *ARRAYS, Stacked([ARRAYS[0]] * 3000)])
    got = values.get()[1:]
    for sent, array in zip([*ARRAYS, numpy.stack([ARRAYS[0]] * 3000)], got, strict=True):
        assert (array.dtype, array.shape) == (sent.dtype, sent.shape) and (array == sent).all()
        assert array.flags.writeable and array.ctypes.data % 64 == 0
        assert is_shared(array.ctypes.data) == (array.nbytes > 256 << 10)
    values.close()
    del got
    assert cache_names() and array.sum() == 276 * 3000
    del array
    eventually(lambda: not cache_names())


def test_what_is_more_than_its_bytes_arrives_whole():
    values, (near, far) = Queue(), multiprocessing.Pipe()
    same = numpy.ones(2)
    values.put((numpy.array([{}, "a"]), numpy.zeros((0, 3)), numpy.ma.array([1, 2], mask=[0, 1]),
                Stacked([numpy.array([None])] * 2), far, same, same))
    objects, empty, masked, stacked, far, first, second = values.get()
    far.send("hello")
    assert (list(objects), empty.shape, masked.sum(), stacked.shape) == ([{}, "a"], (0, 3), 1, (2, 1))
    assert near.recv() == "hello" and first is second
    with pytest.raises(ValueError, match="one shape"):
        Stacked([numpy.ones(1), numpy.ones(2)])
    with pytest.raises((AttributeError, pickle.PicklingError)):
        values.put(lambda: 0)
    assert values.empty()


def echo_later(requests, replies):
    time.sleep(0.3)
    replies.put(requests.get() * 2)


@pytest.mark.parametrize("method", METHODS)
def test_a_child_can_use_a_queue_that_its_parent_has_dropped_and_then_it_goes(start, method):
    requests, replies = Queue(), Queue()
    requests.put(numpy.arange(3))
    start(echo_later, requests, replies, method=method)
    del requests
    gc.collect()
    assert list(replies.get(timeout=20)) == [0, 2, 4]
    del replies
    eventually(lambda: not cache_names())


@pytest.mark.parametrize("method", METHODS)
def test_a_child_that_dies_before_its_first_use_keeps_nothing(start, method):
    child = start(echo_later, Queue(), None, method=method)
    child.kill()
    eventually(lambda: not cache_names())


def test_a_pickle_is_good_after_its_queue_is_dropped():
    values = Queue()
    values.put(7)
    pickled = pickle.dumps(values)
    del values
    time.sleep(0.1)
    assert pickle.loads(pickled).get_nowait() == 7


def forward(values, replies):
    replies.put(values)
    values.close()
    replies.put("closed")
    time.sleep(60)


def test_so_is_one_that_a_child_has_made_without_using_the_queue(start):
    values, replies = Queue(), Queue()
    values.put(7)
    start(forward, values, replies)
    del values
    values, _ = replies.get(), replies.get()
    time.sleep(0.1)
    assert values.get_nowait() == 7


def check_later(array, go):
    go.wait()
    assert (array == 1).all()


def test_a_value_stays_whole_for_a_forked_child_and_goes_with_that(start):
    values, go = Queue(), multiprocessing.get_context("fork").Event()
    values.put(numpy.full(100000, 1))
    child = start(check_later, values.get(), go)
    for _ in range(5):
        values.put(numpy.full(100000, 2))
    go.set()
    child.join()
    del values
    assert child.exitcode == 0
    eventually(lambda: not cache_names())


def produce(values, size=100000):
    for number in range(1 << 30):
        values.put(numpy.full(size, number % 256, "u1"))


def consume(values):
    while True:
        array = values.get()
        assert array.min() == array.max()


def test_killed_producers_and_consumers_hang_nobody(start):
    values, choices = Queue(4, limit_bytes=2 * MIB), random.Random(1)
    for _ in range(40):
        children = [start(role, values) for role in (produce, consume, produce, consume)]
        time.sleep(choices.random() / 30)
        for child in children:
            child.kill()
            child.join()
            assert child.exitcode == -signal.SIGKILL
    while not values.empty():
        values.get_nowait()
    values.put(numpy.ones(2 * MIB - 1000, "u1"), timeout=20)
    assert values.get().all()


def test_a_value_that_is_too_large_names_the_limit():
    with pytest.raises(ValueError, match="raise the Queue's limit_bytes, which is 1048576"):
        Queue(limit_bytes=MIB).put(numpy.zeros(MIB, "u1"))
    with pytest.raises(ValueError, match="1048576 at most"):
        Queue(MIB + 1)
    Queue(MIB).put(1)


def hoard(values):
    kept = [values.get() for _ in range(30)]
    assert all(array.min() == array.max() for array in kept)


def test_consumers_may_keep_everything(start):
    values = Queue(1, limit_bytes=2 * MIB)
    consumers = [start(hoard, values) for _ in range(4)]
    start(produce, values, 300000)
    for consumer in consumers:
        consumer.join(20)
        assert consumer.exitcode == 0


def test_a_producer_waits_at_a_budget_as_at_the_limit(start, tmp_path):
    (tmp_path / "config").write_text("[daemon]\nmemory = 12 MiB\n")
    with slabd.private_daemon("--config", str(tmp_path / "config")):
        values = Queue(1)
        start(produce, values, 7 * MIB)
        for number in range(3):
            array = values.get(timeout=20)
            time.sleep(0.2)
            assert array[0] == number
            del array
        with pytest.raises(OSError, match="budget|memory"):
            Queue(1).put(numpy.zeros(13 * MIB, "u1"))


def finish_tasks(tasks, done):
    while True:
        done.put(tasks.get())
        tasks.task_done()


@pytest.mark.parametrize("method", METHODS)
def test_join_waits_for_every_task_done(start, method):
    tasks, done = JoinableQueue(5), Queue()
    for number in range(5):
        tasks.put(number)
    with pytest.raises(queue.Full):
        tasks.put_nowait(5)
    start(finish_tasks, tasks, done, method=method)
    tasks.join()
    assert done.qsize() == 5
    with pytest.raises(ValueError, match="too many times"):
        tasks.task_done()


OUTLIVES_ITS_PARENT = """
import multiprocessing, os, sys, numpy
from slabd.multiprocessing import Queue

def outlive(values, has_started):
    os.write(has_started.fileno(), b".")
    multiprocessing.parent_process().join()
    values.put(numpy.ones(1 << 20))
    print(values.get(), values.get().sum(), "SLABD_SOCKET" in os.environ)

if __name__ == "__main__":
    values, (near, far) = Queue(), multiprocessing.Pipe()
    values.put("early")
    multiprocessing.get_context(sys.argv[1]).Process(target=outlive, args=(values, far)).start()
    os.read(near.fileno(), 1)
    os._exit(0)
"""


@pytest.mark.parametrize("method", METHODS)
def test_with_no_set_up_a_daemon_lasts_as_long_as_any_of_its_users(tmp_path_factory, method):
    directory = tmp_path_factory.mktemp("t")
    (directory / "program.py").write_text(OUTLIVES_ITS_PARENT)
    output = subprocess.check_output([sys.executable, directory / "program.py", method],
                                     env=environment_with_no_daemon(directory))
    assert output == b"early 1048576.0 False\n"
    eventually(lambda: not list(directory.glob("slabd-*")))


def test_the_module_and_its_contexts_stand_in_for_the_standard_ones():
    context = slabd.multiprocessing.get_context("spawn", limit_bytes=MIB)
    values = context.Queue()
    child = context.Process(target=values.put, args=(numpy.ones(3),))
    child.start()
    assert values.get(timeout=20).sum() == 3 and context.get_start_method() == "spawn"
    child.join()
    with context.Lock():
        assert slabd.multiprocessing.Process is multiprocessing.Process


def test_with_no_daemon_the_error_points_to_a_private_one(monkeypatch, tmp_path):
    monkeypatch.setenv("SLABD_SOCKET", str(tmp_path / "none"))
    with pytest.raises(FileNotFoundError, match=r"slabd\.private_daemon\(\)"):
        Queue()


def test_a_private_daemon_serves_children_until_its_block_ends(start):
    outer = os.environ["SLABD_SOCKET"]
    with slabd.private_daemon() as daemon:
        start(daemon.close).join()
        subprocess.run([Path(slabd.__file__).parent / "bin/slabctl", "create", "c", "--size=1"],
                       check=True)
        assert cache_names() == ["c"]
    assert os.environ["SLABD_SOCKET"] == outer and not Path(daemon.socket).parent.exists()
    with pytest.raises(OSError, match="ended with status"):
        slabd.private_daemon("--no-such-flag")


def test_it_ends_with_a_killed_parent_even_if_that_has_forked():
    program = "import os, slabd; d = slabd.private_daemon(); os.fork() and print(d.socket); input()"
    with subprocess.Popen([sys.executable, "-u", "-c", program], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as parent:
        socket = Path(parent.stdout.readline().strip())
        assert socket.is_socket()
        parent.kill()
        eventually(lambda: not socket.parent.exists())
