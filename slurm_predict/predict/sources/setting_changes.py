"""Sorting the settings that differ between a sighting and a job: lengths, known effects, and the rest."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

from slurm_predict.digests import digest
from slurm_predict.predict.sources.effects import EDITED_CODE, HIDDEN_WORK, Difference
from slurm_predict.records.interval import Interval
from slurm_predict.runs.run_record import SIZE_OF, UNREADABLE, Signature
from slurm_predict.runs.setting_values import as_number
from slurm_predict.runs.sightings import Sighting
from slurm_predict.runs.signing import RUNS
from slurm_predict.script.knowledge import LENGTH

KindOf = Callable[[str], str | None]
CODE = "the code"
SAME = Interval(1, 1, 1)
_LENGTHS = ("epochs", "steps", LENGTH)
_MOST_LOADED = 300  # the hook lists no more files than this


class SettingChanges(NamedTuple):
    length: Interval  # the job's over the sighting's, by settings that the reader did not take for a length
    unknown: dict[str, Difference]
    known: dict[str, Difference]  # these are in the stages, or in the hardware
    notes: list[str]


def length_settings(sightings: Sequence[Sighting], kind_of: KindOf) -> set[str]:
    """The settings whose number equalled the epochs or steps that were watched, in every sighting."""
    agrees: dict[str, bool] = {}
    for sighting in sightings:
        signature = sighting.seen.signature
        watched = {*sighting.lengths, sighting.steps} - {None, 1}
        if not watched or sighting.is_floor:
            continue
        # A number that a known length accounts for is a coincidence in any other setting.
        named = [text for name, text in signature.settings.items() if kind_of(name) in _LENGTHS]
        staged = [getattr(stage, name) for stage in signature.stages for name in ("epochs", "steps")]
        free = watched - {*map(as_number, named), *staged}
        for name, text in signature.settings.items():
            agrees[name] = agrees.get(name, True) and as_number(text) in free
    return {name for name, is_length in agrees.items() if is_length}


def setting_changes(old: Signature, new: Signature, lengths: set[str], kind_of: KindOf) -> SettingChanges:
    changes = SettingChanges(SAME, {}, {}, [])
    pairs = zip(map(vars, old.stages), map(vars, new.stages), strict=False)
    staged = [(name, before[name], after[name]) for before, after in pairs for name in before]
    read = {name for name, before, after in staged if before and after}
    moved = [(before, after) for _, before, after in staged if before != after]
    # These are grouped by the old number, since one length may have two names.
    ratios: dict[float, list[Interval]] = defaultdict(list)
    names = (old.settings.keys() | new.settings.keys()) - {RUNS}
    # Numbered names come last, since one more configuration file shifts their numbers.
    for name in sorted(names, key=lambda name: (name[-1:].isdigit(), name)):
        was, now = old.settings.get(name, ""), new.settings.get(name, "")
        if was == now != UNREADABLE:
            continue
        before, after, kind = as_number(was), as_number(now), kind_of(name.rstrip(" 0123456789"))
        # A file that is new, or is nearly as large as before, may be one that the job itself writes.
        if name.startswith(SIZE_OF) and (not was or math.isclose(before or 0, after or 0, rel_tol=0.1)):
            continue
        if before and after and before > 0 and after > 0:
            difference = Difference.of_numbers(before, after)
        else:  # what could not be read may be anything, also if it could not be read before
            difference = Difference(digest(old) if was == UNREADABLE else was)
        if kind in read or kind == "gpus" or any(_moves_alike(before, after, *pair) for pair in moved):
            changes.known[name] = difference
            continue
        changes.notes.append(_note(name, was, now))
        is_length = name in lengths or kind == LENGTH or (kind in _LENGTHS and not read & {*_LENGTHS})
        if before and after and difference.log_ratio is not None and is_length:
            # Another setting with the same number has stayed, so that one may be the length instead.
            has_rival = any(old.settings.get(other) == was == new.settings.get(other) for other in lengths)
            ratio = after / before
            # If this one is not the length, it may even have the opposite effect.
            either = Interval(math.sqrt(ratio), *sorted((ratio, 1 / math.sqrt(ratio))))
            ratios[before].append(either if has_rival else SAME * ratio)
        else:
            changes.unknown[name] = difference
    if new.is_opaque:
        changes.unknown["the work in its pickle"] = Difference(digest(old, id(old)), spread=HIDDEN_WORK)
        changes.notes.append("its work is hidden in a pickle")
    lengths_changed = (max(found, key=lambda ratio: ratio.value) for found in ratios.values())
    return changes._replace(length=reduce(mul, lengths_changed, SAME))


def _moves_alike(before: float | None, after: float | None, old: float | None, new: float | None) -> bool:
    """Whether a setting changed as one of the reader's did, and so is the same under another name."""
    if before and after and old and new:
        is_same_ratio = math.isclose(after / before, new / old)
        return is_same_ratio and (before == old or max(before, old) % min(before, old) == 0)
    if before is None:
        return after is not None and after == new
    return after is None and before == old


def _note(name: str, was: str, now: str) -> str:
    if not was or not now:
        return f"{name} {'added' if now else 'removed'}"
    if now == UNREADABLE:
        return f"{name} cannot be read"
    return f"other {name}" if "#" in was + now or was == UNREADABLE else f"{name} {was} -> {now}"


def code_change(
    sighting: Sighting, new: Signature, digest_of: Callable[[str], str]
) -> tuple[str, Difference] | None:
    """The first edited file, and the difference. Only the modules that were really loaded count, if known."""
    old = sighting.seen.signature
    # The list of loaded modules is whole if it has the program itself, and was not cut off.
    is_whole = old.shapes.keys() & sighting.code.keys() and len(sighting.code) < _MOST_LOADED
    modules = {path for path in old.code if path.endswith(".py") and path not in old.shapes}
    counted = {path: then for path, then in old.code.items() if not (is_whole and path in modules)}
    edited = {}
    for path, then in (counted | dict(sighting.code)).items():
        # A change to the constants of a file that was taken apart is among the settings.
        if path in old.shapes and then == old.code[path] and new.shapes.get(path) in (None, old.shapes[path]):
            continue
        if then != (new.code.get(path) or digest_of(path)) and os.path.exists(path):
            edited[path] = then
    return (min(edited), Difference(digest(edited), spread=EDITED_CODE)) if edited else None
