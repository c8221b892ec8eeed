"""What needs PyTorch or Arrow; "make python-torch" runs it."""
import gc
import io
import multiprocessing
import subprocess
import sys
import time

import dataloader
import pyarrow
import pytest
import torch
from conftest import MIB, cache_names, eventually, is_shared, run_snippets
from values import Life

import slabd

TENSORS = [torch.arange(12.0).reshape(3, 4).T, torch.ones(5, dtype=torch.bfloat16), torch.tensor(True),
           torch.ones(2, requires_grad=True), torch.tensor([1j]).conj(), torch.ones(MIB)[4:]]


def test_tensors_and_arrow_buffers_arrive_as_views():
    values = slabd.multiprocessing.Queue()
    table = pyarrow.table({"a": [1, None] * MIB, "b": ["", "x"] * MIB})
    values.put((TENSORS, table, pyarrow.py_buffer(b"fixed"), torch.zeros(0, 2)))
    tensors, got, buffer, empty = values.get()
    for sent, tensor in zip(TENSORS, tensors, strict=True):
        assert torch.equal(sent, tensor) and tensor.is_leaf
        assert (tensor.dtype, tensor.requires_grad) == (sent.dtype, sent.requires_grad)
    assert got == table and is_shared(got["a"].chunk(0).buffers()[1].address)
    assert buffer.is_mutable and buffer.address % 64 == 0 and empty.shape == (0, 2)
    del values, tensors, got, buffer
    assert cache_names() and tensor.sum() == MIB - 4 and is_shared(tensor.data_ptr())
    del tensor
    eventually(lambda: not cache_names())


def test_slabd_does_not_import_torch():
    program = "import slabd, sys; slabd.multiprocessing.Queue().put(1); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_tensor_from_dlpack_keeps_its_object():
    cache = slabd.connect().create("c", object_size=64, limit=1)
    tensor = torch.from_dlpack(cache.acquire())
    with pytest.raises(slabd.CacheFullError):
        cache.acquire()
    del tensor
    cache.acquire()


@pytest.mark.filterwarnings("ignore:The given")
@pytest.mark.parametrize("view", [
    torch.from_dlpack, lambda obj: torch.frombuffer(obj, dtype=torch.uint8),
    lambda obj: torch.asarray(obj, dtype=torch.uint8)])
def test_a_tensor_keeps_its_object_and_a_write_to_a_borrow_is_private(view):
    cache = slabd.connect().create("c", object_size=MIB, zero=True)
    with cache.acquire() as obj:
        tensor = view(obj)
    cache.acquire().array()[:] = 9
    handle = cache.acquire().publish()
    assert view(cache.borrow(handle)).add_(5).min() == 5
    assert not tensor.any() and not any(bytes(cache.borrow(handle)))


class Tensors:
    @staticmethod
    def make(choices):
        dtype = choices.choice([torch.uint8, torch.bfloat16, torch.float, torch.long, torch.cfloat])
        rows = choices.choice([2, 7, 9000])
        base = (torch.arange(rows * 24) % 100 + choices.randrange(9)).to(dtype).reshape(rows, 2, 3, 4)
        layouts = [base, base[:0], base[1], base[1:, :, ::2], base.transpose(0, 3), base[0, 0, 0, 0],
                   base[-1].expand(3, 2, 3, 4), base[:, 0, 0, 1], base.conj(),
                   base.contiguous(memory_format=torch.channels_last)]
        return [choices.choice(layouts) for _ in range(choices.randint(1, 4))]

    @staticmethod
    def reference(value):
        torch.save(value, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()))

    @staticmethod
    def write(leaf, number):
        if leaf.numel():
            leaf[(0,) * leaf.dim()] = number

    @staticmethod
    def is_equal(left, right):
        return (left.dtype == right.dtype and torch.equal(left, right) and not left.is_shared()
                and (left.stride() == right.stride() or left.is_contiguous() > right.is_contiguous()))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("seed", range(8))
def test_random_tensors_behave_as_after_torch_save(seed):
    torch.set_num_threads(1)  # PyTorch's threads hang in a forked child.
    Life(Tensors, seed).live(100)


def labelled(tensor):
    tensor.label = "cat"
    return tensor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [
    torch.nn.Parameter, labelled, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr, lambda x: x[:0],
    lambda x: torch.nested.nested_tensor([x[0], x[1, :2]]), lambda x: x.untyped_storage(),
    lambda x: torch.quantize_per_tensor(x, 0.5, 0, torch.quint8)])
def test_every_kind_of_tensor_outlives_its_producer(kind):
    values = slabd.multiprocessing.Queue()
    producer = multiprocessing.get_context("fork").Process(
        target=lambda: values.put(kind(torch.arange(6.0).reshape(2, 3))))
    producer.start()
    producer.join()
    got, sent = values.get(), kind(torch.arange(6.0).reshape(2, 3))
    assert (repr(got), getattr(got, "label", 0)) == (repr(sent), getattr(sent, "label", 0))


def test_only_what_is_used_travels_and_what_the_user_has_shared_stays_so():
    values = slabd.multiprocessing.Queue(limit_bytes=MIB)
    large, shared = torch.ones(4096, 4096), torch.ones(1)
    tied = labelled(large[5])
    values.put((large[0], large[-1], tied, torch.nn.Parameter(large[5]), large.clone()[:, 0],
                pyarrow.array(range(MIB))[7:9], shared.share_memory_()))
    _, _, tied, parameter, column, numbers, same = values.get()
    same += 1
    assert tied.data_ptr() == parameter.data_ptr() and column.sum() == 4096
    assert numbers.to_pylist() == [7, 8] and shared == 2 and not large.is_shared()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_batches_of_varying_shapes_come_back_with_no_copy(method):
    shapes = set()
    for pictures, labels in dataloader.make_loader(method):
        assert is_shared(pictures.data_ptr()) and (pictures.movedim(0, -1) == labels).all()
        shapes.add(pictures.shape)
    assert len(shapes) == 5 and labels[-1] == len(dataloader.Pictures()) - 1


def test_a_trainer_may_pause_while_the_workers_wait_for_memory():
    for number, (pictures, labels) in enumerate(dataloader.make_loader("fork", limit_bytes=48 << 20)):
        time.sleep(7 if number == 3 else 0)
        assert (pictures.movedim(0, -1) == labels).all()
    assert number == 39


def test_an_early_break_leaves_nothing_behind():
    for _ in dataloader.make_loader("fork"):
        break
    del _
    eventually(lambda: not cache_names())


def test_nor_does_a_killed_worker():
    with pytest.raises(RuntimeError, match="killed|unexpectedly"):
        for _ in dataloader.make_loader("fork"):
            multiprocessing.active_children()[0].kill()
            time.sleep(0.5)
    _ = None
    eventually(lambda: gc.collect() >= 0 and not cache_names())


def test_the_example_and_the_snippets_run(tmp_path):
    assert subprocess.check_output([sys.executable, dataloader.__file__]).startswith(b"640 pictures")
    run_snippets(tmp_path, with_torch=True)
