"""Small training programs for tests of the probe."""

import shutil
from pathlib import Path


def install_tiny_torch(folder):
    """Makes `import torch` in that folder find the stand-in. Returns the package's folder."""
    package = folder / "torch"
    package.mkdir(parents=True)
    shutil.copyfile(Path(__file__).with_name("tiny_torch.py"), package / "__init__.py")
    return package
