"""A seeded property test of values, and random arrays for it. torch_tests.py adds tensors."""
import os
import pickle
import random
import traceback

import numpy
from conftest import MIB

import slabd

DTYPES = ["?", "u1", "i2", "f4", "c16", "M8[s]", "U3", "O", [("x", "f4"), ("y", "u1")]]


class Arrays:
    @staticmethod
    def make(choices):
        dtype = numpy.dtype(choices.choice(DTYPES))
        rows = choices.choice([0, 1, 7] if dtype.hasobject or dtype.kind == "U" else [0, 1, 7, 30000])
        array = (numpy.arange(rows * 12) + choices.randrange(99)).astype(dtype).reshape(rows, 3, 4)
        layouts = [array, array.T, array[::2, 1:], array.transpose(1, 0, 2), array[::-1],
                   numpy.broadcast_to(array, (2, *array.shape)), array[:1, 0, 0].reshape(-1)]
        return [choices.choice(layouts) for _ in range(choices.randint(1, 3))]

    @staticmethod
    def reference(value):
        return pickle.loads(pickle.dumps(value, 4))

    @staticmethod
    def write(leaf, number):
        leaf[..., :1] = numpy.array(number).astype(leaf.dtype)

    @staticmethod
    def is_equal(left, right):
        return (left.dtype, left.strides * bool(left.size), left.flags.writeable) == (
            right.dtype, right.strides * bool(right.size), True) and numpy.array_equal(left, right)


def nest(choices, leaves):
    """Some leaves occur twice."""
    if len(leaves) == 1:
        return choices.choice([leaves[0], (leaves[0], leaves[0])])
    cut = choices.randrange(1, len(leaves))
    halves = [nest(choices, leaves[:cut]), nest(choices, leaves[cut:])]
    return choices.choice([halves, tuple(halves), dict(enumerate(halves))])


def leaves_of(value):
    if isinstance(value, (list, tuple, dict)):
        return [leaf for each in (value.values() if isinstance(value, dict) else value)
                for leaf in leaves_of(each)]
    return [value]


class Life:
    """Each value that it keeps is paired with ordinary memory, to which the same is done."""

    def __init__(self, kind, seed):
        self.kind, self.choices, self.kept = kind, random.Random(seed), []
        self.queue = slabd.multiprocessing.Queue(limit_bytes=64 * MIB)
        self.cache = slabd.connect().create(f"c{seed}", object_size=64 * MIB, min_object_size=64,
                                            temporary=True)
        self.children = []

    def new_value(self):
        leaves = [leaf for _ in range(2) for leaf in self.kind.make(self.choices)]
        return nest(self.choices, leaves)

    def keep(self, got, sent):
        self.kept.append(list(zip(leaves_of(got), leaves_of(self.kind.reference(sent)), strict=True)))

    def put_and_get(self):
        value = self.new_value()
        self.queue.put(value)
        self.keep(self.queue.get(), value)

    def dump_and_load(self):
        value = self.new_value()
        obj = self.cache.dump(value)
        self.keep(obj.load(), value)
        if self.choices.random() < 0.3:
            obj = self.cache.borrow(handle := obj.publish())
            self.cache.revoke(handle)
        self.keep(obj.load(), value)
        if not obj.readonly and self.choices.random() < 0.5:
            obj.array()[:] = 0
        if self.choices.random() < 0.5:
            obj.release()

    def write(self):
        if self.kept:
            number = self.choices.randrange(99)
            for leaf in self.choices.choice(self.choices.choice(self.kept)):
                self.kind.write(leaf, number)

    def drop(self):
        for _ in range(min(len(self.kept), 2)):
            self.kept.pop(self.choices.randrange(len(self.kept)))

    def check(self):
        assert all(self.kind.is_equal(*pair) for pairs in self.kept for pair in pairs)

    def fork(self):
        """The child goes on only when the parent has finished."""
        reading, writing = os.pipe()
        if pid := os.fork():
            os.close(reading)
            self.children.append((pid, writing))
            return
        try:
            os.read(reading, 1)
            self.check()
            for step in self.write, self.drop, self.put_and_get, self.write:
                step()
            self.check()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def live(self, steps):
        try:
            for step in self.choices.choices([self.put_and_get, self.dump_and_load, self.write,
                                              self.drop, self.fork], [8, 4, 8, 8, 1], k=steps):
                step()
            self.check()
            self.kept.clear()
            self.put_and_get()
        finally:
            statuses = []
            for pid, writing in self.children:
                os.write(writing, b".")
                statuses.append(os.waitpid(pid, 0)[1])
                os.close(writing)
        assert not any(statuses)
        self.check()
