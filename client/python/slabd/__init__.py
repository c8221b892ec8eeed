"""Buffers that processes share without copying, and that no crash can leak.

    with slabd.private_daemon():
        queue = slabd.multiprocessing.Queue()
        queue.put(numpy.ones(1 << 20))
"""
from . import multiprocessing
from ._cache import ANYONE, Cache, Connection, connect
from ._native import CacheFullError, CacheGoneError, Object, StaleHandleError
from ._programs import PrivateDaemon, private_daemon
from ._queue import Queue

__all__ = ["ANYONE", "Cache", "CacheFullError", "CacheGoneError", "Connection", "Object",
           "PrivateDaemon", "Queue", "StaleHandleError", "connect", "multiprocessing",
           "private_daemon"]
