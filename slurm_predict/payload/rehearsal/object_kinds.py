"""Telling what kind of object the program has, without importing its libraries."""

from typing import Any


def is_number(value: Any) -> bool:
    return type(value) in (int, float, bool)


def is_a(value: Any, package: str, *names: str) -> bool:
    """`isinstance` for a class of a package that may not be installed."""
    kinds = type(value).__mro__
    return any(kind.__name__ in names and str(kind.__module__).startswith(package) for kind in kinds)


def is_array(value: Any) -> bool:
    return is_a(value, "torch", "Tensor") or is_a(value, "numpy", "ndarray")


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).split(".")[0]
