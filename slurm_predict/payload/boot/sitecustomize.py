"""Python imports this at start-up. It loads the hook, then the `sitecustomize` that it hides, if any.

Every Python of a job runs this file, however old, so it keeps to syntax that they all read.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load_hook():  # type: () -> None
    import importlib.util

    name, folder = "_spredict_payload", os.path.dirname(_HERE)
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
    if spec and sys.version_info >= (3, 9):
        sys.modules[name] = importlib.util.module_from_spec(spec)
        importlib.import_module(name + ".hook").install()


def _is_another_job():  # type: () -> bool
    """A job that the watched one submits inherits its variables."""
    watched = os.environ.get("SPREDICT_HOOK_JOB")
    return bool(watched) and os.environ.get("SLURM_JOB_ID", watched) != watched


def _write_whole_lines():  # type: () -> None
    """Python holds back 8 KiB of what it prints to a log. That hides progress, and a restart loses it.

    Other output may be data, and is left as it is unless the program trains with what the hook cannot count.
    """

    def line_by_line(_=None):  # type: (object) -> None
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    is_log = str(os.fstat(1).st_ino) == os.environ.get("SPREDICT_HOOK_LOG")
    if is_log or ("SLURM_STEP_ID" in os.environ and _parent_program() == "slurmstepd"):
        line_by_line()
    else:
        actions = dict.fromkeys(("jax", "tensorflow", "keras"), line_by_line)
        sys.meta_path.insert(0, sys.modules["_spredict_payload.hook"].AfterImport(actions))


def _parent_program():  # type: () -> str
    with open("/proc/%d/comm" % os.getppid()) as name:  # noqa: UP031
        return name.read().strip()


def _load_hidden():  # type: () -> None
    # A script for sh may have extended what it took for an empty PYTHONPATH, where the empty entry that is
    # left means the working folder. That entry is ours now.
    if os.environ.get("SPREDICT_HOOK_WAS_EMPTY") and os.environ.get("PYTHONPATH") != _HERE:
        sys.path[:] = [os.getcwd() if entry == _HERE else entry for entry in sys.path]
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    try:
        if not _is_another_job():
            _load_hook()
            _write_whole_lines()
    except Exception:
        pass
    _load_hidden()
