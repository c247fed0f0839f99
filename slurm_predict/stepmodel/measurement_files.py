"""The site's measurements and layer curves: one immutable file for each addition.

A file is named by its content, and equal rows count once, so writers need not know of each other.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from slurm_predict.errors import InputError
from slurm_predict.records.codec import Mismatch, decode, encode
from slurm_predict.site.atomic_files import Format, OnDamage
from slurm_predict.site.places import Places
from slurm_predict.stepmodel.measurement import LayerCurve, Measurement

T = TypeVar("T", Measurement, LayerCurve)
_FORMATS = {Measurement: Format("measurements"), LayerCurve: Format("layer-curves")}


def _files(places: Places, kind: type[T]) -> list[Path]:
    return sorted((places.data / _FORMATS[kind].name).glob("[!.]*.json"))


def _add(places: Places, kind: type[T], records: Iterable[T]) -> int:
    file_format, known, new = _FORMATS[kind], _load(places, kind, None), {}
    for record in records:
        # Decoding makes 250 and 250.0 the same value, and proves that the file can be read back.
        values = _without_unknowns(encode(decode(kind, encode(record))))
        if (identity := _identity(values)) not in known:
            new[identity] = values
    if new:
        name = hashlib.sha256("".join(new).encode()).hexdigest()[:24]
        file_format.write(places.data / file_format.name / f"{name}.json", list(new.values()))
    return len(new)


def _load(places: Places, kind: type[T], on_damage: OnDamage) -> dict[str, T]:
    found: dict[str, T] = {}
    for path in _files(places, kind):
        try:
            found |= {_identity(values): decode(kind, values) for values in _FORMATS[kind].read(path)}
        except FileNotFoundError:
            continue
        except (InputError, Mismatch, TypeError) as error:
            if on_damage:
                on_damage(error if isinstance(error, InputError) else InputError(f"damaged: {error}", path))
    return dict(sorted(found.items()))


def _without_unknowns(values: dict[str, Any]) -> dict[str, Any]:
    """Leave out None and empty tables, so that a new optional field does not make old rows look new."""
    return {
        name: _without_unknowns(value) if isinstance(value, dict) else value
        for name, value in values.items()
        if value is not None and value != {}
    }


def _identity(values: object) -> str:
    return json.dumps(values, sort_keys=True)


def add_measurements(places: Places, rows: Iterable[Measurement]) -> int:
    """Store the rows that are new, either all of them or none, and return their number."""
    return _add(places, Measurement, rows)


def load_measurements(places: Places, on_damage: OnDamage = None) -> list[Measurement]:
    """Load all rows, in an order that does not depend on how they were added. Damaged files are left out."""
    return list(_load(places, Measurement, on_damage).values())


def last_measured(places: Places) -> float | None:
    """Return when new rows were last stored. Importing the same rows again does not count."""
    return max((path.stat().st_mtime for path in _files(places, Measurement)), default=None)


def add_layer_curves(places: Places, curves: Iterable[LayerCurve]) -> int:
    return _add(places, LayerCurve, curves)


def load_layer_curves(places: Places, on_damage: OnDamage = None) -> list[LayerCurve]:
    return list(_load(places, LayerCurve, on_damage).values())
