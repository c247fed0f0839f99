"""The exceptions that reach a user as one line, without a traceback."""

from collections.abc import Iterable
from os import PathLike


class SpredictError(Exception):
    """Something that the user can act on. The message says what happened and what to do next."""


class InputError(SpredictError):
    """A file, option or setting is wrong."""

    def __init__(self, cause: str, file: str | PathLike[str] | None = None, line: int | None = None) -> None:
        self.cause, self.file, self.line = cause, file, line
        place = []
        if file is not None:
            place.append(str(file))
        if line is not None:
            place.append(f"line {line}")
        super().__init__(f"{', '.join(place)}: {cause}" if place else cause)


class SlurmError(SpredictError):
    """A Slurm command is missing, failed or did not answer in time."""


class SlurmSilence(SlurmError):
    """A Slurm command gave no answer of Slurm's, so what it asked for may or may not have been done."""


def closest(word: str, valid: Iterable[str]) -> str | None:
    """Find the valid name that `word` is most likely a misspelling of, if any is close."""
    import difflib

    matches = difflib.get_close_matches(word.lower(), sorted(valid), n=1, cutoff=0.5)
    return matches[0] if matches else None


def nearest(word: str, valid: Iterable[str]) -> str:
    """Word the end of a message about an unknown name: suggest the closest valid one, or list them all."""
    names = sorted(valid)
    suggestion = closest(word, names)
    if suggestion is None:
        return f"the choices are {', '.join(names)}"
    return f"did you mean {suggestion!r}?"
