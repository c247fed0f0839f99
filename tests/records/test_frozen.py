"""`frozen` against the standard library's frozen dataclass."""

import copy
from dataclasses import FrozenInstanceError, asdict, dataclass, field, replace
from functools import cached_property

import pytest

from slurm_predict.records.frozen import frozen
from slurm_predict.records.frozen import replace as quick_replace


@pytest.fixture(params=[frozen, dataclass(frozen=True)])
def kind(request):
    @request.param
    class Base:
        name: str
        count: int = 1

    @request.param
    class Thing(Base):
        tags: dict = field(default_factory=dict, hash=False)

        def __post_init__(self):
            if self.count < 0:
                raise ValueError("negative")

    return Thing


def test_values(kind):
    thing = kind("a", count=2)
    assert asdict(thing) == {"name": "a", "count": 2, "tags": {}}
    assert repr(thing).endswith("Thing(name='a', count=2, tags={})")
    assert thing == kind(count=2, name="a") == copy.deepcopy(thing) == replace(kind("a"), count=2)
    assert thing not in (kind("a"), kind("a", 2, {"x": 1}), ("a", 2, {}))
    assert hash(thing) == hash(kind("a", 2, {"x": 1}))
    assert thing.tags is not kind("a").tags


@pytest.mark.parametrize(
    ("args", "named"), [((), {}), (("a",), {"name": "b"}), (("a",), {"size": 1}), (("a", 1, {}, 4), {})]
)
def test_wrong_arguments(kind, args, named):
    with pytest.raises(TypeError):
        kind(*args, **named)


def test_checked_and_unchangeable(kind):
    with pytest.raises(ValueError, match="negative"):
        replace(kind("a"), count=-1)
    with pytest.raises(FrozenInstanceError):
        kind("a").count = 2
    with pytest.raises(FrozenInstanceError):
        del kind("a").name


@pytest.mark.parametrize("define", [frozen, dataclass(frozen=True), dataclass(frozen=True, slots=True)])
def test_the_quick_replace_copies_the_fields_and_takes_no_other_name(define):
    @define
    class Pair:
        left: int
        right: int = 2

    first = Pair(1)
    assert (quick_replace(first, right=3), first) == (Pair(1, 3), Pair(1, 2))
    with pytest.raises(TypeError, match="middle"):
        quick_replace(first, middle=3)


def test_the_quick_replace_checks_anew_and_keeps_nothing_cached():
    @frozen
    class Square:
        side: int

        @cached_property
        def area(self):
            return self.side**2

    @frozen
    class Even:
        number: int

        def __post_init__(self):
            if self.number % 2:
                raise ValueError("odd")

    square = Square(2)
    assert (square.area, quick_replace(square, side=3).area) == (4, 9)
    with pytest.raises(ValueError, match="odd"):
        quick_replace(Even(2), number=3)
