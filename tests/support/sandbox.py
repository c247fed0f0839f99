"""An empty site and home, with `spredict` pointed at them."""

import json
import os
import pwd
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support.needs import unavailable

ORDINARY_USER = "nobody"


@cache
def others_can_run_spredict():
    """Asked by root, whose own Python or checkout is often closed to everyone else."""
    entry, argv = pwd.getpwnam(ORDINARY_USER), [sys.executable, "-c", "import slurm_predict.errors"]
    identity = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
    try:
        return subprocess.run(argv, cwd="/", capture_output=True, check=False, **identity).returncode == 0
    except PermissionError:
        return False


def need_other_users():
    if os.getuid() or not others_can_run_spredict():
        unavailable(f"needs root, and a Python and a checkout that user {ORDINARY_USER} can read")


class Sandbox:
    def __init__(self, root):
        self.root, self.site, self.work = root, root / "site", root / "work"
        self.state, self.config = root / "state" / "spredict", root / "config" / "spredict"
        self.user = pwd.getpwuid(os.getuid()).pw_name
        self._identity = {}
        for folder in (self.site, self.work):
            folder.mkdir()
        ignored = ("SLURM_", "SBATCH_", "SPREDICT_", "CUDA_", "XDG_")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(ignored)} | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(root),
            "SPREDICT_SITE": str(self.site),
            "XDG_STATE_HOME": str(self.state.parent),
            "XDG_CONFIG_HOME": str(self.config.parent),
            # An unreadable configuration: a test without the cluster cannot reach any other Slurm.
            "SLURM_CONF": "/dev/null",
            "OMP_NUM_THREADS": "1",
        }

    def become_ordinary(self):
        """From now on, commands run without root's rights."""
        if os.getuid() != 0:
            return
        need_other_users()
        entry = pwd.getpwnam(ORDINARY_USER)
        self.user = entry.pw_name
        self._identity = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
        self.env |= {"USER": self.user, "LOGNAME": self.user}
        for path in (self.root, *self.root.rglob("*")):
            os.lchown(path, entry.pw_uid, entry.pw_gid)

    def write(self, name, text):
        """A file in the working folder, or wherever an absolute `name` says."""
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def start(self, *argv, env=None, cwd=None, **options):
        argv = [str(word) for word in argv]
        return subprocess.Popen(
            argv, cwd=cwd or self.work, env=self.env | (env or {}), **self._identity, **options
        )

    def command(self, *argv, check=True, stdin="", **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.start(*argv, text=True, errors="replace", **pipes, **options) as process:
            try:
                out, err = process.communicate(stdin, timeout=600)
            finally:
                process.kill()
        assert not (check and process.returncode), f"{argv} exited {process.returncode}: {err}"
        return subprocess.CompletedProcess(argv, process.returncode, out, err)

    def run(self, *args, **options):
        """`spredict ARGS`, which must succeed unless `check=False`."""
        return self.command("spredict", *args, **options)

    def json(self, *args, **options):
        return json.loads(self.run(*args, **options).stdout)

    def refused(self, *args, **options):
        """The message of a command that must fail cleanly."""
        done = self.run(*args, check=False, **options)
        assert done.returncode != 0, done.stdout
        assert "Traceback" not in done.stderr
        return done.stderr
