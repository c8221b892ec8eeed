"""slabd.multiprocessing.Pool. "make python-cpython" also runs CPython's own tests against it."""
import concurrent.futures
import itertools
import multiprocessing
import multiprocessing.pool
import os
import threading
import time

import numpy
import pytest
from conftest import METHODS, MIB, cache_names, eventually, is_shared

import slabd
from slabd.multiprocessing import Pool


def inverse(number):
    return 1 / number


def two_and_an_error():
    yield from (1, 2)
    raise KeyError


@pytest.mark.parametrize("kind", [Pool, multiprocessing.Pool])
def test_it_behaves_as_the_standard_one(kind):
    with kind(2) as pool:
        assert pool.apply(int, ("f",), {"base": 16}) == 15 and pool.map(abs, []) == []
        assert pool.map(abs, range(-9, 0), 4) == list(range(9, 0, -1))
        assert pool.starmap(pow, [(2, 3), [3, 2]]) == [8, 9]
        assert sorted(pool.imap_unordered(abs, range(999))) == list(range(999))

        heard = []
        good = pool.map_async(abs, [-1], callback=heard.append)
        assert good.get() == [1] and good.successful()
        bad = pool.map_async(inverse, [1, 0], error_callback=lambda error: heard.append(type(error)))
        bad.wait()
        assert not bad.successful() and heard == [[1], ZeroDivisionError]
        with pytest.raises(multiprocessing.pool.MaybeEncodingError):
            pool.apply(threading.Lock)

        results = pool.imap(inverse, [0, 2])
        with pytest.raises(ZeroDivisionError) as raised:
            next(results)
        assert list(results) == [0.5] and "return 1 / number" in str(raised.value.__cause__)
        results = pool.imap(abs, two_and_an_error())
        assert (next(results), results.next(20)) == (1, 2)
        with pytest.raises(KeyError):
            next(results)

        with pytest.raises(multiprocessing.TimeoutError):
            pool.apply_async(time.sleep, (0.3,)).get(0.01)
        with pytest.raises(ValueError, match="still running"):
            pool.join()
        last = pool.imap(abs, (time.sleep(0.01) or number for number in range(9)))
        pool.close()
        with pytest.raises(ValueError, match="not running"):
            pool.apply(abs, (1,))
        pool.join()
        assert list(last) == list(range(9))


@pytest.mark.parametrize("method", METHODS)
def test_arrays_are_views_and_a_death_fails_one_item(method):
    with slabd.multiprocessing.get_context(method).Pool(2) as pool:
        with pytest.raises(slabd.WorkerDied):
            pool.apply(os._exit, (1,))
        array = pool.apply(numpy.ones, (MIB,))
        assert is_shared(array.ctypes.data)
    del array
    eventually(lambda: not cache_names())


def one_buffer():
    buffer = numpy.zeros(9)
    for buffer[0] in range(50):
        yield buffer


def test_an_imaps_iterable_may_reuse_its_buffer():
    with Pool(2) as pool:
        assert list(pool.imap(numpy.sum, one_buffer())) == list(range(50))


def test_workers_have_the_environment_in_which_the_pool_was_made():
    os.environ["GREETING"] = "hi"
    with slabd.multiprocessing.get_context("spawn").Pool(2) as pool:
        del os.environ["GREETING"]
        assert set(pool.map(os.getenv, ["GREETING"] * 99)) == {"hi"}


def test_terminate_ends_an_endless_imap_and_a_busy_worker():
    pool = Pool(2)
    sleeping, endless = pool.apply_async(time.sleep, (1000,)), pool.imap(abs, itertools.count())
    assert next(endless) == 0
    pool.terminate()
    with pytest.raises(ValueError, match="terminated"):
        sleeping.get(20)
    eventually(lambda: not any(thread.name.startswith("slabd") for thread in threading.enumerate()))


def test_the_standard_pools_work_on_slabds_context():
    context = slabd.multiprocessing.get_context("fork")
    with multiprocessing.pool.Pool(1, context=context) as pool:
        assert pool.apply(abs, (-1,)) == 1
    with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        assert executor.submit(abs, -1).result() == 1
