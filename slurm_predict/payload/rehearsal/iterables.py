"""How many items an object or a library call gives to a loop."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from ..passes import Passes
from ..unnoticed import random_state_kept
from .spelling import WORDS
from .values import (
    ENDLESS,
    MOST_LISTED,
    PERMUTATION,
    UNKNOWN,
    Items,
    counting,
    is_a,
    is_array,
    listed,
    package_of,
)

_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def length_of(value: Any) -> int | None:
    """The one place where the program's own code may run: a data set's `__len__`."""
    try:
        if is_array(value) or package_of(type(value)) == "builtins":
            return len(value)
        with random_state_kept():  # a sampler may shuffle in order to count its batches
            return len(value)
    except Exception:
        return None


def items_of(value: Any, passes: Passes) -> Items:
    kind = type(value)
    if kind is Items:
        return value.take()  # type: ignore[no-any-return]
    if kind is range:
        return counting(value.start, value.step, len(value))
    if issubclass(kind, (list, tuple, dict, str, set, frozenset, *_DICT_VIEWS)):
        return listed(value if kind is list else list(value))
    if is_a(value, "tqdm", "tqdm"):
        return items_of(vars(value).get("iterable"), passes)
    if is_a(value, "torch", "DataLoader") or is_a(value, "accelerate", "DataLoaderAdapter"):
        return _batches(value, passes)
    if is_a(value, "lightning", "_FabricDataLoader"):
        return _batches(value._dataloader, passes)
    if kind in (itertools.cycle, itertools.count):
        return ENDLESS
    length = None if value is UNKNOWN else length_of(value)
    is_indexed = is_a(value, "torch", "Dataset") and not is_a(value, "torch", "IterableDataset")
    if length is None or is_array(value) or is_indexed or package_of(kind) in WORDS["true_to_their_length"]:
        return Items(length)
    return Items(length + 1, ceiling=True)  # a home-made __len__ often leaves out the last, short batch


def _batches(loader: Any, passes: Passes) -> Items:
    inner = vars(loader).get("base_dataloader", loader)  # Accelerate's wrapper

    def find(_: Any) -> int | None:
        given = passes.position(inner)
        if given is None or is_a(loader, "accelerate", "DataLoaderDispatcher"):
            return None
        reads_ahead = inner is not loader and not loader.end_of_dataloader
        return given - 2 if reads_ahead else given - 1

    length, seen = length_of(loader), passes.lengths(inner) if inner is loader else []
    batcher = inner.sampler if inner.batch_sampler is None else inner.batch_sampler
    is_stock = [package_of(type(each)) in WORDS["true_to_their_length"] for each in (inner.sampler, batcher)]
    streams = is_a(inner.dataset, "torch", "IterableDataset")
    if not streams and all(is_stock):
        return Items(length, find=find, loader=loader)
    evidence = seen if length is None else [*seen, length]
    if len(evidence) > 1 and len(set(evidence)) == 1:  # a whole pass has confirmed the length
        return Items(seen[0], find=find, loader=loader)
    varies = inner.batch_sampler is not None and not is_stock[1] and "batch_size" not in vars(batcher)
    if length is None or streams or varies or max(seen, default=0) > length + 1:
        return Items(None, find=find, loader=loader)  # a length that is stated may be a guess
    return Items(length + 1, find=find, ceiling=True, loader=loader)


def _whole(*values: Any) -> bool:
    return all(type(value) is int for value in values)


def _enumerate(items: Items, start: Any = 0) -> Items:
    def find(value: Any) -> int | None:
        index, item = value if type(value) is tuple and len(value) == 2 else (UNKNOWN, UNKNOWN)
        return index - start if _whole(index, start) else items.find(item)

    return items.but(item=lambda i: (start + i if _whole(start) else UNKNOWN, items.item(i)), find=find)


def _zip(*parts: Items, strict: Any = False) -> Items:
    def find(value: Any) -> int | None:
        values = value if type(value) is tuple and len(value) == len(parts) else [UNKNOWN] * len(parts)
        found = (part.find(each) for part, each in zip(parts, values))
        return next((index for index in found if index is not None), None)

    known = [part.length for part in parts if part.length is not None]
    length = min(known, default=math.inf)
    ceiling = any(part.length is None or (part.ceiling and part.length <= length + 1) for part in parts)
    return Items(
        None if ceiling and length == math.inf else length,
        lambda index: tuple(part.item(index) for part in parts),
        find,
        steady=all(part.steady for part in parts),
        ceiling=ceiling,
    )


def _islice(items: Items, stop: Any) -> Items:
    if not _whole(stop):
        return items if stop is None else Items(None)
    ceiling = items.ceiling or items.length is None
    length = stop if items.length is None else min(stop, items.length)
    return items.but(length=length, ceiling=ceiling, loader=None)


def _count(start: Any = 0, step: Any = 1) -> Items:
    return counting(start, step, math.inf) if _whole(start, step) else ENDLESS


def _product(*parts: Items) -> Items:
    if not _whole(*(part.length for part in parts)) or any(part.ceiling for part in parts):
        return Items(None)
    length = math.prod(part.length or 0 for part in parts)
    if length > MOST_LISTED:
        return Items(length)
    return listed(list(itertools.product(*([p.item(i) for i in range(int(p.length or 0))] for p in parts))))


def _chain(*parts: Items) -> Items:
    lengths = [part.length for part in parts if part.length is not None]
    return Items(sum(lengths) if len(lengths) == len(parts) else None, ceiling=any(p.ceiling for p in parts))


def _zip_longest(*parts: Items, fillvalue: Any = None) -> Items:
    lengths = [part.length for part in parts if part.length is not None and not part.ceiling]
    return Items(max(lengths) if len(lengths) == len(parts) else None)


def folds(count: int, rows: Items) -> Items:
    """The training and test indices of k-fold splits. The first folds hold the rows that are left over."""
    if type(rows.length) is not int or rows.ceiling:
        return Items(count)
    least, left_over = divmod(rows.length, count)
    held = [least + 1 if fold < left_over else least for fold in range(count)]
    pairs = [(_permutation(int(rows.length - size)), _permutation(int(size))) for size in held]
    return Items(count, pairs.__getitem__, steady=False, once=True)


def _shuffled(items: Items, **_: Any) -> Items:
    return Items(items.length, ceiling=items.ceiling)


def _first(items: Items, *_: Any, **__: Any) -> Items:
    return items


def _range(*bounds: Any, **_: Any) -> Any:
    return range(*bounds) if _whole(*bounds) else UNKNOWN


def _permutation(count: Any, **_: Any) -> Any:
    length = count if _whole(count) else count.length if type(count) is Items else length_of(count)
    return Items(length, loader=PERMUTATION)


def _split(items: Items, size: Any) -> Items:
    return Items(math.ceil(items.length / size) if items.length and _whole(size) else None)


def _data_loader(items: Items, batch_size: Any = 1, shuffle: Any = None, **options: Any) -> Items:
    drop_last = options.get("drop_last", False)
    if (whole := options.get("batch_sampler")) is not None:
        return _shuffled(whole) if type(whole) is Items else Items(None)
    if (sampler := options.get("sampler")) is not None:
        items = sampler if type(sampler) is Items else Items(None)
    if type(drop_last) is not bool or items.length is None or not _whole(batch_size):
        return Items(None)
    return Items((math.floor if drop_last else math.ceil)(items.length / batch_size), ceiling=items.ceiling)


def _random_split(rows: Items, parts: Items, generator: Any = None) -> Any:
    lengths = [parts.item(index) for index in range(parts.length)]  # type: ignore[call-overload]
    if not _whole(*lengths):  # shares, whose remainder is dealt out from the first
        if rows.ceiling:
            return UNKNOWN
        floors = [math.floor(rows.length * share) for share in lengths]
        left_over = rows.length - sum(floors)  # type: ignore[operator]
        lengths = [each + 1 if index < left_over else each for index, each in enumerate(floors)]
    return tuple(map(Items, lengths))


def _weighted(weights: Any, num_samples: Any, *_: Any, **__: Any) -> Items:
    return Items(num_samples if _whole(num_samples) else None)


def _batch_sampler(items: Items, batch_size: Any, drop_last: Any) -> Items:
    return _data_loader(items, batch_size, drop_last=drop_last)


# By package and name: how many leading arguments are iterated over, and the result.
LIBRARY: dict[tuple[str, str], tuple[int, Callable[..., Any]]] = {
    ("builtins", "range"): (0, _range),
    ("builtins", "enumerate"): (1, _enumerate),
    ("builtins", "zip"): (99, _zip),
    ("builtins", "list"): (1, _first),
    ("builtins", "tuple"): (1, _first),
    ("builtins", "reversed"): (1, _shuffled),
    ("builtins", "sorted"): (1, _shuffled),
    ("itertools", "count"): (0, _count),
    ("itertools", "cycle"): (0, lambda _: ENDLESS),
    ("itertools", "repeat"): (0, lambda _, times=math.inf: Items(None if times is UNKNOWN else times)),
    ("itertools", "islice"): (1, _islice),
    ("itertools", "product"): (99, _product),
    ("itertools", "chain"): (99, _chain),
    ("itertools", "zip_longest"): (99, _zip_longest),
    **{("tqdm", name): (1, _first) for name in ("tqdm", "tqdm_asyncio", "tqdm_notebook", "tqdm_rich")},
    ("tqdm", "trange"): (0, _range),
    ("tqdm", "tarange"): (0, _range),
    ("tqdm", "tenumerate"): (1, lambda items, start=0, **_: _enumerate(items, start).but(once=True)),
    ("rich", "track"): (1, _first),
    ("numpy", "arange"): (0, _range),
    ("numpy", "permutation"): (0, _permutation),
    ("numpy", "array_split"): (0, lambda _, parts: Items(parts if _whole(parts) else None)),
    ("torch", "arange"): (0, lambda *bounds, **_: Items(length_of(_range(*bounds)))),
    ("torch", "randperm"): (0, _permutation),
    ("torch", "split"): (1, _split),
    ("torch", "DataLoader"): (1, _data_loader),
    ("torch", "BatchSampler"): (1, _batch_sampler),
    ("torch", "SubsetRandomSampler"): (1, _shuffled),
    ("torch", "SequentialSampler"): (1, _shuffled),
    ("torch", "WeightedRandomSampler"): (0, _weighted),
    ("torch", "random_split"): (2, _random_split),
    ("torch", "TensorDataset"): (1, lambda rows, *_: _shuffled(rows)),
    ("torch", "Subset"): (2, lambda _, indices: _shuffled(indices)),
}  # fmt: skip
