"""Just enough of PyTorch's shape for the hook to attach to, so that loops can be tried in milliseconds.

tests/payload/test_totals.py covers the same events with the real one.
"""

import math
import random
import sys
import types

_before, _after = [], []


class Tensor:
    def __init__(self, rows=1):
        self.shape = (rows, 4)

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, key):
        return Tensor(
            len(range(len(self))[key]) if isinstance(key, slice) else 1 if isinstance(key, int) else len(key)
        )

    def __iter__(self):
        return (Tensor() for _ in range(len(self)))

    def __truediv__(self, other):
        return self

    def size(self, dim):
        return self.shape[dim]

    def split(self, size):
        return tuple(Tensor() for _ in range(0, len(self), size))

    def item(self):
        return random.random()

    def backward(self):
        sys.modules["torch"].autograd.backward(self)


class Module:
    def __call__(self, *_):
        return Tensor()

    def train(self, mode=True):
        self.training = mode

    def eval(self):
        self.training = False


class Optimizer:
    def __init__(self):
        self.param_groups = [{"lr": 0.1}]

    def zero_grad(self):
        pass

    def step(self):
        for hook in (*_before, *_after):
            hook(self, (), {})

    # The hook tells a library's steps from the program's by the first caller outside `torch.optim`.
    step = types.FunctionType(step.__code__, {**globals(), "__name__": "torch.optim.optimizer"})


class GradScaler:
    overflows = 2

    def scale(self, loss):
        return loss

    def step(self, optimizer):
        self._maybe_opt_step(optimizer)

    def _maybe_opt_step(self, optimizer):
        self.overflows -= 1
        if self.overflows < 0:
            optimizer.step()

    def update(self):
        pass


class IterableDataset:
    pass


class BatchSampler:
    def __init__(self, batch_size):
        self.batch_size = batch_size


class _BaseDataLoaderIter:
    def __init__(self, loader):
        self._index_sampler, self._dataset, self._num_yielded = loader._index_sampler, loader.dataset, 0
        self._length = math.ceil(sum(1 for _ in loader.dataset) / loader.batch_size)

    def __iter__(self):
        return self

    def __next__(self):
        if self._num_yielded == self._length:
            raise StopIteration
        self._num_yielded += 1
        return Tensor(), Tensor()


class DataLoader:
    num_workers = 0

    def __init__(self, dataset, batch_size=1, shuffle=False):
        self.dataset, self.batch_size = dataset, batch_size
        self.sampler = self.batch_sampler = self._index_sampler = BatchSampler(batch_size)

    def __len__(self):
        return math.ceil(len(self.dataset) / self.batch_size)

    def __iter__(self):
        return _BaseDataLoaderIter(self)


def randperm(count):
    return Tensor(count)


def _module(name, **contents):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(contents)
    return module


autograd = _module("torch.autograd", backward=lambda tensor: None)
amp = _module("torch.amp", GradScaler=GradScaler)
cuda = _module("torch.cuda", is_initialized=bool)
utils = _module("torch.utils", data=_module("torch.utils.data", dataloader=sys.modules[__name__]))
_module(
    "torch.optim.optimizer",
    Optimizer=Optimizer,
    register_optimizer_step_pre_hook=_before.append,
    register_optimizer_step_post_hook=_after.append,
)


class Engine:
    """Like DeepSpeed's, it decides for itself when the optimizer steps."""

    def __init__(self, optimizer, every, groups=1):
        self.optimizer, self.every, self.groups, self.calls = optimizer, every, groups, 0

    def step(self):
        self.calls += 1
        if self.calls % self.every == 0:
            for _ in range(self.groups):
                self.optimizer.step()
