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


def _load_hidden():  # type: () -> None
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
    try:  # noqa: SIM105 (contextlib would slow every start)
        _load_hook()
    except Exception:
        pass
    _load_hidden()
