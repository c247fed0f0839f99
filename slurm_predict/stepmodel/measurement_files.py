"""The site's measurements and layer curves: one immutable file for each addition.

A file is named by its content, and equal rows count once, so writers need not know of each other.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

from slurm_predict.errors import InputError
from slurm_predict.records.codec import Mismatch, decode, encode
from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import Format, OnDamage
from slurm_predict.site.places import Places
from slurm_predict.stepmodel.measurement import LayerCurve, Measurement

T = TypeVar("T")


@frozen
class _Collection(Generic[T]):
    format: Format
    kind: type[T]

    def folder(self, places: Places) -> Path:
        return places.data / self.format.name

    def add(self, places: Places, records: Iterable[T]) -> int:
        known = self.load(places, None)
        new = {}
        for record in records:
            # Decoding makes 250 and 250.0 the same value, and proves that the file can be read back.
            as_read_back = decode(self.kind, encode(record))
            values = _without_unknowns(encode(as_read_back))
            identity = _identity(values)
            if identity not in known:
                new[identity] = values
        if new:
            name = hashlib.sha256("".join(new).encode()).hexdigest()[:24]
            self.format.write(self.folder(places) / f"{name}.json", list(new.values()))
        return len(new)

    def load(self, places: Places, on_damage: OnDamage) -> dict[str, T]:
        found: dict[str, T] = {}
        for path in sorted(self.folder(places).glob("[!.]*.json")):
            try:
                found |= self._file(path)
            except FileNotFoundError:
                continue
            except InputError as error:
                if on_damage:
                    on_damage(error)
        return dict(sorted(found.items()))

    def _file(self, path: Path) -> dict[str, T]:
        try:
            return {_identity(values): decode(self.kind, values) for values in self.format.read(path)}
        except (Mismatch, TypeError) as error:
            raise InputError(f"damaged: {error}", path) from error


def _without_unknowns(values: dict[str, Any]) -> dict[str, Any]:
    """Leave out None and empty tables, so that a new optional field does not make old rows look new."""
    return {
        name: _without_unknowns(value) if isinstance(value, dict) else value
        for name, value in values.items()
        if value is not None and value != {}
    }


def _identity(values: object) -> str:
    return json.dumps(values, sort_keys=True)


_MEASUREMENTS = _Collection(Format("measurements"), Measurement)
_LAYER_CURVES = _Collection(Format("layer-curves"), LayerCurve)


def add_measurements(places: Places, rows: Iterable[Measurement]) -> int:
    """Store the rows that are new, either all of them or none, and return their number."""
    return _MEASUREMENTS.add(places, rows)


def load_measurements(places: Places, on_damage: OnDamage = None) -> list[Measurement]:
    """Load all rows, in an order that does not depend on how they were added. Damaged files are left out."""
    return list(_MEASUREMENTS.load(places, on_damage).values())


def last_measured(places: Places) -> float | None:
    """Return when new rows were last stored. Importing the same rows again does not count."""
    files = _MEASUREMENTS.folder(places).glob("[!.]*.json")
    return max((path.stat().st_mtime for path in files), default=None)


def add_layer_curves(places: Places, curves: Iterable[LayerCurve]) -> int:
    return _LAYER_CURVES.add(places, curves)


def load_layer_curves(places: Places, on_damage: OnDamage = None) -> list[LayerCurve]:
    return list(_LAYER_CURVES.load(places, on_damage).values())
