"""Buffers that processes share without copying, and that no crash can leak.

    with slabd.Executor(retries=2, task_timeout=30) as pool:
        results = list(pool.map(work, batches))
"""
from . import multiprocessing
from ._cache import ANYONE, Cache, Connection, connect
from ._executor import Executor
from ._native import CacheFullError, CacheGoneError, Object, StaleHandleError
from ._programs import PrivateDaemon, private_daemon
from ._queue import Queue
from ._workers.stored import Stored
from ._workers.task import TaskTimeout, WorkerDied

__all__ = ["ANYONE", "Cache", "CacheFullError", "CacheGoneError", "Connection", "Executor", "Object",
           "PrivateDaemon", "Queue", "StaleHandleError", "Stored", "TaskTimeout", "WorkerDied",
           "connect", "multiprocessing", "private_daemon"]
