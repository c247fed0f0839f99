"""The exceptions that reach a user as one line, without a traceback."""

from collections.abc import Iterable
from os import PathLike


class SpredictError(Exception):
    """Something that the user can act on. The message says what happened and what to do next."""


class InputError(SpredictError):
    """A file, option or setting is wrong."""

    def __init__(self, cause: str, file: str | PathLike[str] | None = None, line: int | None = None) -> None:
        self.cause, self.file, self.line = cause, file, line
        place = [str(file)] * (file is not None) + [f"line {line}"] * (line is not None)
        super().__init__(f"{', '.join(place)}: {cause}" if place else cause)


class SlurmError(SpredictError):
    """A Slurm command is missing, failed or did not answer in time."""


def nearest(word: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest valid one, or all of them."""
    import difflib

    names = sorted(valid)
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(names)}"
