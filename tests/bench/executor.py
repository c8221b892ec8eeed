"""Tasks a second on two workers, through slabd.Executor and its peers, shuffled in one run.

The rows and peers that need pandas, Arrow, joblib or Ray are left out if those are missing.
"""
import collections
import concurrent.futures
import contextlib
import importlib.util
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time

import numpy

import slabd

WORKERS, IN_FLIGHT, MIB = 2, 4, 1 << 20
FORK = multiprocessing.get_context("fork")
STARTS = """
import concurrent.futures.process, multiprocessing, time, slabd
started = time.perf_counter()
with {}(2, multiprocessing.get_context("fork")) as pool:
    pool.submit(abs, 1).result()
    print(time.perf_counter() - started)
"""


def has(module):
    return importlib.util.find_spec(module) is not None


def same(value):
    return value


def sample(weights, number):
    return int(weights[number * 4099])


def submitted(pool, value, count):
    futures = collections.deque()
    for _ in range(count):
        if len(futures) == IN_FLIGHT:
            assert len(futures.popleft().result()) == len(value)
        futures.append(pool.submit(same, value))
    concurrent.futures.wait(futures)


def mapped(pool, value, count):
    """Each item is an array of its own, or a chunk's pickle would hold it only once."""
    assert len(list(pool.map(same, [value.copy() for _ in range(count)]))) == count


def shared(pool, value, count):
    assert sum(pool.map(sample, [pool.put(value)] * count, range(count))) == count


def joblib_mapped(parallel, value, count):
    import joblib

    for result in parallel(joblib.delayed(same)(value.copy() if value.size < MIB else value)
                           for _ in range(count)):
        assert len(result) == len(value)


def joblib_shared(parallel, value, count):
    import joblib

    assert sum(parallel(joblib.delayed(sample)(value, number) for number in range(count))) == count


def ray_submitted(ray, value, count):
    remote, references = ray.remote(same), collections.deque()
    for _ in range(count):
        if len(references) == IN_FLIGHT:
            assert len(ray.get(references.popleft())) == len(value)
        references.append(remote.remote(value))
    ray.get(list(references))


def open_peers(stack):
    """The standard pools fork first, while there are no threads."""
    peers = {"Pool": stack.enter_context(FORK.Pool(WORKERS))}
    for name, kind in [("ProcessPoolExecutor", concurrent.futures.ProcessPoolExecutor),
                       ("slabd", slabd.Executor)]:
        peers[name] = stack.enter_context(kind(WORKERS, FORK))
        peers[name].submit(abs, 1).result()
    if has("joblib"):
        import joblib

        peers["joblib"] = stack.enter_context(joblib.Parallel(WORKERS, return_as="generator"))
    if has("ray"):
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        import ray

        ray.init(num_cpus=WORKERS, include_dashboard=False, _node_ip_address="127.0.0.1")
        peers["Ray"] = ray
    return peers


def rows():
    """Each is a name, a value, and for each peer a way and a count."""
    small, large = numpy.ones(1 << 10, "u1"), numpy.ones(3 * MIB, "u1")
    yield "submit, 1 KiB in and out", small, {
        "slabd": (submitted, 5000), "ProcessPoolExecutor": (submitted, 2000)}
    yield "map, 1 KiB in and out", small, {
        "slabd": (mapped, 10000), "Pool": (mapped, 10000), "joblib": (joblib_mapped, 10000)}
    yield "3 MiB in and out", large, {"slabd": (submitted, 400), "ProcessPoolExecutor": (submitted, 40),
                                      "joblib": (joblib_mapped, 40), "Ray": (ray_submitted, 40)}
    columns = {f"column {number}": numpy.random.rand(MIB // 8) for number in range(15)}
    for name, module, kind in ("DataFrame", "pandas", "DataFrame"), ("Arrow table", "pyarrow", "table"):
        if has(module):
            yield f"a 15 MiB {name}", getattr(importlib.import_module(module), kind)(columns), {
                "slabd": (submitted, 100), "ProcessPoolExecutor": (submitted, 20)}
    yield "1,000 that share 100 MiB", numpy.ones(100 * MIB, "u1"), {
        "slabd": (shared, 1000), "joblib": (joblib_shared, 1000)}


def starts_a_second(kind):
    environment = {name: value for name, value in os.environ.items() if name != "SLABD_SOCKET"}
    seconds = subprocess.check_output([sys.executable, "-c", STARTS.format(kind)], env=environment)
    return 1 / float(seconds)


def main():
    rounds, divisor = (1, 20) if "--brief" in sys.argv else (7, 1)
    rates = collections.defaultdict(list)
    cells = [(name, value, peer, *how) for name, value, ways in rows() for peer, how in ways.items()]
    with contextlib.ExitStack() as stack:
        peers = open_peers(stack)
        cells = [cell for cell in cells if cell[2] in peers]
        rates.update({(name, peer): [] for name, _, peer, *_ in cells})
        for _ in range(rounds):
            for name, value, peer, way, count in random.sample(cells, len(cells)):
                way(peers[peer], value, max(count // divisor // 5, 1))
                started = time.perf_counter()
                way(peers[peer], value, count // divisor)
                rates[name, peer].append(count // divisor / (time.perf_counter() - started))
    for _ in range(rounds):
        for peer, kind in [("slabd", "slabd.Executor"),
                           ("ProcessPoolExecutor", "concurrent.futures.ProcessPoolExecutor")]:
            rates["starts, with its own daemon", peer].append(starts_a_second(kind))
    for name, samples in rates.items():
        print(json.dumps(["tasks a second", *name, statistics.median(samples)]))


if __name__ == "__main__":
    main()
