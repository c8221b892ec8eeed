"""slabd.Executor. "make python-cpython" also runs CPython's own tests against it."""
import asyncio
import concurrent.futures
import dataclasses
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy
import pytest
from conftest import (METHODS, MIB, cache_names, environment_with_no_daemon, eventually, is_running,
                      is_shared)

import slabd


def die(how=signal.SIGKILL):
    os.kill(os.getpid(), how)


def count_runs(path):
    with open(path, "ab") as runs:
        runs.write(b".")
        return runs.tell()


def spoil_and_die(array, path, deaths):
    total = int(array.sum())
    array[:] = 9
    if count_runs(path) <= deaths:
        die()
    return total


def fail():
    raise KeyError("the cause")


@pytest.mark.parametrize("method", METHODS)
def test_only_a_dead_workers_task_fails_and_a_retry_sees_the_first_arguments(method, tmp_path):
    with slabd.Executor(2, multiprocessing.get_context(method), retries=2) as pool:
        lucky = pool.submit(spoil_and_die, numpy.ones(MIB, "u1"), tmp_path / "lucky", 2)
        doomed = pool.submit(spoil_and_die, numpy.ones(MIB, "u1"), tmp_path / "doomed", 99)
        assert list(pool.map(pow, range(50), [2] * 50)) == [n * n for n in range(50)]
        assert lucky.result() == MIB
        with pytest.raises(slabd.WorkerDied, match="SIGKILL, at the last of its 3 tries") as died:
            doomed.result()
    assert died.value.exitcode == -9 and (tmp_path / "doomed").read_text() == "..."
    eventually(lambda: not cache_names())


def test_by_default_nothing_runs_twice_and_the_status_is_given():
    with slabd.Executor(1) as pool:
        error = pool.submit(os._exit, 3).exception()
        assert type(error) is slabd.WorkerDied and "status 3" in str(error)
        assert pickle.loads(pickle.dumps(error)).exitcode == 3
        assert pool.submit(abs, -1).result() == 1


def test_a_timeout_counts_from_the_call_and_is_not_retried():
    with slabd.Executor(1, retries=5, task_timeout=1) as pool:
        started = time.monotonic()
        futures = [pool.submit(die, signal.SIGSTOP), *(pool.submit(time.sleep, 0.05) for _ in range(3))]
        with pytest.raises(slabd.TaskTimeout, match="1 s"):
            futures[0].result()
        assert [future.result() for future in futures[1:]] == [None] * 3
        assert time.monotonic() - started >= 1


def note_and_perhaps_die(number, directory):
    if count_runs(directory / str(number)) == 1 and number % 50 == 7:
        die()
    return number


def test_in_a_map_each_item_has_its_own_tries_and_a_finished_one_never_runs_again(tmp_path):
    with slabd.Executor(2, retries=1) as pool:
        results = pool.map(note_and_perhaps_die, range(500), [tmp_path] * 500, chunksize=100)
        assert list(results) == list(range(500))
    assert {int(path.name) for path in tmp_path.iterdir() if path.read_text() != "."} == set(
        range(7, 500, 50))


def pid_after_a_while(number):
    time.sleep(0.001)
    return number, os.getpid()


def test_workers_may_be_killed_at_any_moment():
    choices, killed = random.Random(1), set()
    with slabd.Executor(3, retries=1000) as pool:
        results = pool.map(pid_after_a_while, range(3000), buffersize=20)
        for expected, (number, pid) in enumerate(results):
            assert number == expected
            if pid not in killed and choices.random() < 0.02:
                killed.add(pid)
                os.kill(pid, signal.SIGKILL)
    assert len(killed) > 20


class Stubborn(Exception):
    def __init__(self, first, second):
        super().__init__(first)


def raise_stubborn():
    raise Stubborn(1, 2)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    def __reduce__(self):
        return Frozen, ()


def raise_frozen():
    raise Frozen


class Unloadable:
    def __init__(self, how=fail):
        self.how = how

    def __reduce__(self):
        return self.how, ()


def test_what_cannot_be_passed_fails_its_future_alone():
    with slabd.Executor(1, limit_bytes=MIB) as pool:
        for call, kind, words in [
                ((id, threading.Lock()), TypeError, "cannot pickle"),
                ((threading.Lock,), TypeError, "cannot pickle"),
                ((id, Unloadable()), KeyError, "the cause"), ((Unloadable,), KeyError, "the cause"),
                ((id, bytes(MIB)), ValueError, "raise the Executor's limit_bytes"),
                ((bytes, MIB), ValueError, "raise the Executor's limit_bytes"),
                ((raise_stubborn,), pickle.UnpicklingError, "second"), ((sys.exit, 4), SystemExit, "4"),
                ((Unloadable, sys.exit), SystemExit, "^$")]:
            with pytest.raises(kind, match=words):
                pool.submit(*call).result()
        assert type(pool.submit(raise_frozen).exception()) is Frozen
        assert 'raise KeyError("the cause")' in str(pool.submit(fail).exception().__cause__)
        assert len(pool.submit(bytes, MIB - 200).result()) == MIB - 200


def test_more_can_be_submitted_and_kept_than_fits():
    with slabd.Executor(2, limit_bytes=8 * MIB) as pool:
        futures = [pool.submit(numpy.negative, numpy.full(MIB // 8 * (1 + n % 7), n))
                   for n in range(60)]
        results = [future.result() for future in futures]
        stored = [pool.put(result) for result in results]
        assert list(pool.map(numpy.max, stored)) == [-n for n in range(60)]
    assert all((result == -n).all() for n, result in enumerate(results))
    assert {is_shared(result.ctypes.data) for result in results} == {True, False}


def sum_and_spoil(nested):
    total = int(nested["weights"].sum())
    assert nested["weights"].ctypes.data % 64 == 0
    nested["weights"][:] = 9
    return total


@pytest.mark.parametrize("size", [100, MIB])
def test_a_stored_value_is_private_to_each_task_and_goes_with_the_last(size):
    def stored_objects():
        return sum(cache["active_objects"] for cache in slabd.connect().call("io.slabd.ListCaches")[
            "caches"] if cache["name"].startswith("stored"))

    with slabd.Executor(2) as pool:
        array = numpy.ones(size, "u1")
        weights = pool.put(array)
        array[:] = 5
        nested = pool.put({"weights": weights})
        del weights
        assert stored_objects() == (size == MIB)
        futures = [pool.submit(sum_and_spoil, nested) for _ in range(40)]
        del nested
        assert [future.result() for future in futures] == [size] * 40
        eventually(lambda: not stored_objects())


def wait_for(path):
    eventually(path.exists)


def test_what_has_not_started_can_be_cancelled(tmp_path):
    pool = slabd.Executor(1)
    first = pool.submit(wait_for, tmp_path / "go")
    abandoned = pool.map(count_runs, [tmp_path / "runs"] * 100, timeout=0.1)
    with pytest.raises(TimeoutError):
        next(abandoned)
    futures = [pool.submit(count_runs, tmp_path / "later") for _ in range(10)]
    eventually(futures[0].running)
    assert futures[-1].cancel() and not first.cancel()
    pool.shutdown(wait=False, cancel_futures=True)
    concurrent.futures.wait(futures[2:])
    (tmp_path / "go").touch()
    pool.shutdown()
    assert not (tmp_path / "runs").exists() and (tmp_path / "later").read_text() == ".."
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_a_lazy_map_that_is_read_after_the_shutdown_raises():
    with slabd.Executor(1) as pool:
        results = pool.map(abs, range(10), buffersize=2)
    with pytest.raises(RuntimeError, match="after shutdown"):
        list(results)


@pytest.mark.parametrize("initializer", [fail, die])
def test_a_worker_that_is_never_ready_breaks_the_pool(initializer):
    with slabd.Executor(1, initializer=initializer, retries=3) as pool:
        with pytest.raises(BrokenProcessPool, match="before it was ready"):
            pool.submit(abs, 1).result()
        with pytest.raises(BrokenProcessPool):
            pool.submit(abs, 1)
    eventually(lambda: not cache_names())


late = []


def describe_worker(_):
    return os.getpid(), threading.active_count(), len(late), os.environ["GREETING"]


def test_later_workers_inherit_only_what_the_first_did():
    with slabd.Executor(1, multiprocessing.get_context("fork"), os.environ.update, [{"GREETING": "hi"}],
                        max_tasks_per_child=2) as pool:
        pool.submit(abs, 1).result()
        late.append(1)
        workers = list(pool.map(describe_worker, range(5)))
    late.clear()
    assert len(set(workers)) == 3 and {worker[1:] for worker in workers} == {(1, 0, "hi")}


def test_it_serves_asyncio():
    async def main():
        with slabd.Executor(2) as pool:
            return await asyncio.get_running_loop().run_in_executor(pool, numpy.ones, MIB)

    assert asyncio.run(main()).sum() == MIB


@pytest.mark.parametrize("options", [
    {"max_workers": 0}, {"max_workers": 1001}, {"retries": -1}, {"retries": 1.5}, {"task_timeout": 0},
    {"task_timeout": "3"}, {"task_timeout": float("nan")}, {"limit_bytes": 5}])
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options)).removeprefix("max_")):
        slabd.Executor(**options)


PROGRAM = """
import multiprocessing, os, sys, time, numpy, slabd

def report_and_hang(_):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(1000)

if __name__ == "__main__":
    pool = slabd.Executor(2, multiprocessing.get_context(sys.argv[1]))
    results = pool.map(report_and_hang, [numpy.ones(1 << 20)] * 50)
    if sys.argv[2] == "with":
        with pool:
            list(results)
    list(results)
"""


@pytest.mark.parametrize("method, end", [
    *((method, "kill") for method in METHODS), ("fork", "with"), ("spawn", "no with")])
def test_ctrl_c_and_a_killed_parent_leave_nothing_behind(tmp_path_factory, method, end):
    directory = tmp_path_factory.mktemp("t")
    (directory / "program.py").write_text(PROGRAM)
    with subprocess.Popen([sys.executable, directory / "program.py", method, end], text=True,
                          env=environment_with_no_daemon(directory), stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL, start_new_session=True) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        assert len(list(directory.glob("slabd-*"))) == 1
        parent.kill() if end == "kill" else os.killpg(parent.pid, signal.SIGINT)
        assert parent.wait(20) == -(signal.SIGKILL if end == "kill" else signal.SIGINT)
    eventually(lambda: not any(map(is_running, workers)) and not list(directory.glob("slabd-*")))


ENDS_WITH_NO_SHUTDOWN = """
import multiprocessing, os, signal, sys, tempfile, time, slabd

def work(directory):
    time.sleep(0.1)
    print(os.listdir(directory))

if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    pool = slabd.Executor(1, multiprocessing.get_context(sys.argv[1]), max_tasks_per_child=1)
    pool.submit(abs, 1)
    directory = tempfile.TemporaryDirectory()
    pool.map(work, [directory.name] * 2)
"""


@pytest.mark.parametrize("method", METHODS)
def test_tasks_that_are_left_at_exit_run_before_its_handlers(tmp_path, method):
    (tmp_path / "program.py").write_text(ENDS_WITH_NO_SHUTDOWN)
    output = subprocess.check_output([sys.executable, tmp_path / "program.py", method], timeout=60)
    assert output == b"[]\n[]\n"


KILLS_ITS_DAEMON = """
import os, signal, socket, struct, sys, numpy, slabd
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

with slabd.Executor(1) as pool:
    pool.submit(abs, 1).result()
    path, = Path(os.environ["TMPDIR"]).glob("slabd-*/socket")
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(path))
        supervisor, = struct.unpack("i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
    children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    daemon, = (int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == "slabd\\n")
    os.kill(daemon, signal.SIGKILL)
    assert type(pool.submit(os._exit, 1).exception()) is slabd.WorkerDied
    assert pool.submit(numpy.sum, numpy.ones(1 << 20)).result() == 1 << 20
    os.kill(supervisor, signal.SIGKILL)
    assert type(pool.submit(os._exit, 1).exception()) is slabd.WorkerDied
    try:
        error = pool.submit(numpy.sum, numpy.ones(1 << 22)).exception()
    except BrokenProcessPool as broken:
        error = broken
    assert isinstance(error, (BrokenProcessPool, OSError)), error
with slabd.Executor(1) as pool:
    assert pool.submit(abs, -1).result() == 1 and "SLABD_SOCKET" not in os.environ
"""


def test_a_killed_daemon_comes_back_and_a_killed_supervisor_is_an_error(tmp_path_factory):
    directory = tmp_path_factory.mktemp("t")
    subprocess.run([sys.executable, "-c", KILLS_ITS_DAEMON], env=environment_with_no_daemon(directory),
                   check=True, timeout=60)
    eventually(lambda: not list(directory.glob("slabd-*")))


def test_the_example_loses_only_its_two_hopeless_jobs(tmp_path):
    output = subprocess.check_output([sys.executable, Path("client/examples/images.py")], text=True,
                                     env=environment_with_no_daemon(tmp_path))
    assert output.splitlines() == [
        "job 100: WorkerDied: the task's worker was killed by SIGSEGV, at the last of its 3 tries",
        "job 200: TaskTimeout: the task ran for more than its task_timeout of 2 s, "
        "so its worker was killed",
        "598 of 600 jobs are done, and 25 of them had been killed once"]
