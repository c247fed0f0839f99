"""A sweep's folder. Every file has one writer, so jobs on many nodes need no lock.

sweeps/NAME/layout.json                     the points last asked for
            arrays/ARRAY.json               one submission
            scripts/ARRAY/job.sh, TASK.sh   as rendered from the templates
            logs/ARRAY-TASK.out
            results/ARRAY/TASK-NODE.json
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import Format, OnDamage, make_folder, unique_name, write_whole
from slurm_predict.site.places import Places
from slurm_predict.sweep.points import Array, Result, SweepLayout

NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_LAYOUT, _ARRAY, _RESULT = Format("sweep-layout"), Format("sweep-array"), Format("sweep-result")


@frozen
class SweepFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    def save_layout(self, layout: SweepLayout) -> None:
        _LAYOUT.write(self.path / "layout.json", layout)

    def layout(self, on_damage: OnDamage = None) -> SweepLayout | None:
        return _LAYOUT.read_if_sound(self.path / "layout.json", SweepLayout, on_damage)

    def save_array(self, array: Array) -> None:
        _ARRAY.write(self.path / "arrays" / f"{array.name}.json", array)

    def add_array(self, array: Array) -> bool:
        """Store an array unless its name is taken. A hard link is atomic on NFS and Lustre too."""
        path = self.path / "arrays" / f"{array.name}.json"
        draft = path.with_name(f".{unique_name()}.tmp")
        _ARRAY.write(draft, array)
        try:
            os.link(draft, path)
        except FileExistsError:
            return path.samefile(draft)  # NFS may say so of our own link, if it had to repeat the request
        except OSError:  # this file system has no hard links
            if path.exists():
                return False
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return True

    def array(self, name: str) -> Array:
        return _ARRAY.read_record(self.path / "arrays" / f"{name}.json", Array)

    def array_names(self) -> list[str]:
        """List the sweep's submissions, oldest first."""
        return sorted(path.stem for path in (self.path / "arrays").glob("[!.]*.json"))

    def arrays(self, on_damage: OnDamage = None, only: Iterable[str] | None = None) -> list[Array]:
        names = self.array_names() if only is None else only
        return _ARRAY.read_all_sound((self.path / "arrays" / f"{n}.json" for n in names), Array, on_damage)

    def script(self, array: str, task: int | None = None) -> Path:
        """Return the path of a task's script, or of the batch script if no task is given."""
        return self.path / "scripts" / array / f"{'job' if task is None else task}.sh"

    def save_script(self, array: str, task: int | None, text: str) -> None:
        """Write a script, and make the folder for the logs, without which Slurm would fail the job."""
        write_whole(self.script(array, task), text.encode())
        make_folder(self.log(array, 0).parent)

    def log(self, array: str, task: int | str) -> Path:
        return self.path / "logs" / f"{array}-{task}.out"

    def save_result(self, array: str, task: int, node: int, result: Result) -> None:
        _RESULT.write(self.path / "results" / array / f"{task}-{node}.json", result)

    def results(
        self, array: str, on_damage: OnDamage = None, only_task: int | None = None
    ) -> dict[int, dict[int, Result]]:
        """Load results by task and node. It lists the folder, since NFS caches that a name is absent."""
        found: dict[int, dict[int, Result]] = {}
        pattern = f"{'*' if only_task is None else only_task}-*.json"
        for path in sorted((self.path / "results" / array).glob(pattern)):
            task, _, node = path.stem.partition("-")
            is_a_result = task.isdecimal() and node.isdecimal()
            if is_a_result and (result := _RESULT.read_if_sound(path, Result, on_damage)):
                found.setdefault(int(task), {})[int(node)] = result
        return found


def next_array_name(names: Iterable[str]) -> str:
    """Two runs that saw the same submissions choose the same name, so only one of them can take it."""
    numbers = [int(found[0]) for name in names if (found := re.match(r"\d+", name))]
    return f"{max(numbers, default=0) + 1:020}"


def sweep_folder(places: Places, name: str) -> SweepFolder:
    return SweepFolder(places.data / "sweeps" / name)


def sweep_folders(places: Places) -> list[SweepFolder]:
    return [SweepFolder(path) for path in sorted(places.data.glob("sweeps/*/"))]
