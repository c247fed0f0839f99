"""The site's measurements and layer curves: one immutable file for each addition.

A file is named by its content, and equal rows count once, so writers need not know of each other.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

from slurm_predict.errors import InputError
from slurm_predict.records.codec import Mismatch, decode, encode
from slurm_predict.records.frozen import frozen
from slurm_predict.records.measurement import LayerCurve, Measurement
from slurm_predict.store.files import Format
from slurm_predict.store.places import Places

T = TypeVar("T")
OnDamage = Callable[[InputError], None] | None


@frozen
class _Collection(Generic[T]):
    format: Format
    kind: type[T]

    def folder(self, places: Places) -> Path:
        return places.data / self.format.name

    def add(self, places: Places, records: Iterable[T]) -> int:
        known = self.load(places, None)
        # Decoding makes 250 and 250.0 one row, and proves that the file can be read back.
        plain = (_known(encode(decode(self.kind, encode(record)))) for record in records)
        new = {text: values for values in plain if (text := _identity(values)) not in known}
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


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {
        k: _known(v) if isinstance(v, dict) else v for k, v in values.items() if v is not None and v != {}
    }


def _identity(values: object) -> str:
    return json.dumps(values, sort_keys=True)


_MEASUREMENTS = _Collection(Format("measurements"), Measurement)
_LAYER_CURVES = _Collection(Format("layer-curves"), LayerCurve)


def add_measurements(places: Places, rows: Iterable[Measurement]) -> int:
    """Stores all the new rows or none, and returns their number."""
    return _MEASUREMENTS.add(places, rows)


def load_measurements(places: Places, on_damage: OnDamage = None) -> list[Measurement]:
    """In an order that does not depend on how they were added. A file that cannot be read is left out."""
    return list(_MEASUREMENTS.load(places, on_damage).values())


def last_measured(places: Places) -> float | None:
    """When the newest rows were stored. Rows that come again write no file."""
    return max(
        (path.stat().st_mtime for path in _MEASUREMENTS.folder(places).glob("[!.]*.json")), default=None
    )


def add_layer_curves(places: Places, curves: Iterable[LayerCurve]) -> int:
    return _LAYER_CURVES.add(places, curves)


def load_layer_curves(places: Places, on_damage: OnDamage = None) -> list[LayerCurve]:
    return list(_LAYER_CURVES.load(places, on_damage).values())
