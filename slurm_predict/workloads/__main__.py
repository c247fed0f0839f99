"""Start a workload, as a module or by this folder's path."""

import importlib
import importlib.util
import sys
from pathlib import Path


def _load_package() -> str:
    """Import this folder by itself. Putting its parent on the path could hide this Python's packages."""
    name, folder = "spredict_workloads", Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    return name


if __name__ == "__main__":
    importlib.import_module(f"{__package__ or _load_package()}.options").main()
