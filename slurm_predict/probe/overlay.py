"""A private view of the file system in which nothing real can be written.

Every mount is read-only. Over the places that the job may want to write lies an overlay, whose changes go
to a scratch folder. Sockets are hidden, since the daemons behind them, Slurm's authentication among them,
would act outside the view.
"""

import errno
import os
import re
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from slurm_predict.probe import kernel
from slurm_predict.probe.tree_copies import copy_small

# Name look-ups, logging, and the GPU's own daemons.
_HARMLESS_SOCKETS = re.compile(r"nvidia|/sss/|nscd|nslcd|winbind|userdb|resolve|journal|^/dev/log$")
_IN_MEMORY = Path("/dev/shm")


def isolate(
    places: Iterable[str], scratch: Path, writable: Path, shown: Path, masks: Mapping[Path, Path]
) -> list[Path]:
    """Move this process into such a view. Returns the places that could not be overlaid.

    `writable` and `shown` are real folders that stay in view, the second read-only. `masks` gives files
    the content of others.
    """
    existing = [found for place in places if (found := _writable_folder(place))]  # wakes the automounter
    privileged, mounts = _unshare_as_root(), _mounts()
    tops = {top for place in existing for top in _between_mounts(_top(place, mounts, privileged), mounts)}
    shared = set() if privileged else set(filter(_has_a_projects_group, tops))
    if not privileged:
        _unshare_as_user()
    kernel.mount("none", "/", kernel.RECURSIVE | kernel.PRIVATE)
    real = {path: f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in (*tops, writable, shown)}
    os.chdir(scratch)  # from here on its name may lead into an overlay
    covered = set()
    for number, top in enumerate(sorted(tops)):
        with suppress(OSError):
            _cover(top, real[top], Path("layers", str(number)), privileged=privileged, shared=top in shared)
            covered.add(top)
    for folder in (writable, shown):
        kernel.mount(real[folder], folder, kernel.BIND)
    for target, source in masks.items():
        kernel.mount(source, target, kernel.BIND)
    for socket in _sockets():
        if not socket.is_relative_to(shown):
            with suppress(FileNotFoundError, PermissionError):
                kernel.mount(os.devnull, socket, kernel.BIND)
    for point, flags in _mounts().items():
        if point not in {*covered, writable} and not point.is_relative_to("/proc"):
            _make_read_only(point, flags)
    os.chdir("/")
    return [place for place in dict.fromkeys(existing) if not any(map(place.is_relative_to, covered))]


def changes(scratch: Path) -> list[tuple[Path, Path]]:
    """Each overlaid place, and the folder that holds what was written there."""
    return [(link.readlink(), link.with_name("upper")) for link in sorted(scratch.glob("layers/*/place"))]


def _unshare_as_root() -> bool:
    """Root needs no user namespace, in which it would lose its rights to the files of others."""
    try:
        kernel.unshare(kernel.NEW_MOUNTS)
    except OSError:
        return False
    return True


def _unshare_as_user() -> None:
    user, group = os.geteuid(), os.getegid()
    kernel.unshare(kernel.NEW_USERS | kernel.NEW_MOUNTS)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)


def _mounts() -> dict[Path, int]:
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point, options = line.split(b" ")[4:6]
        name = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point)
        flags = [kernel.LOCKED_FLAGS.get(option, 0) for option in options.decode().split(",")]
        found[Path(os.fsdecode(name))] = sum(flags)
    return found


def _sockets() -> set[Path]:
    rows = (line.split(None, 7) for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines())
    paths = [row[7] for row in rows if row[7:] and row[7].startswith("/")]
    names = {path for path in paths if not _HARMLESS_SOCKETS.search(path)}
    return {Path(name) for name in names if os.path.exists(name) and Path(name).is_socket()}


def _make_read_only(point: Path, flags: int) -> None:
    try:
        kernel.mount("none", point, kernel.REMOUNT | kernel.BIND | kernel.READ_ONLY | flags)
    except OSError as error:
        # It lies under another mount, or in a folder that we may not enter; and so the job cannot reach it.
        if error.errno not in (errno.EINVAL, errno.ENOENT, errno.EACCES, errno.ENOTCONN, errno.ESTALE):
            raise


def _writable_folder(place: str) -> Path | None:
    path = Path(os.path.realpath(place))
    folder = next(each for each in (path, *path.parents) if os.path.isdir(each))
    is_system = folder in (Path("/"), Path("/run"), Path("/run/user"), Path("/dev"))
    return folder if not is_system and os.access(folder, os.W_OK) else None


def _is_ours(path: Path) -> bool:
    """In a user namespace, overlayfs cannot copy up what has another owner or group."""
    status = os.lstat(path)
    return (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


def _has_a_projects_group(folder: Path) -> bool:
    status = folder.stat()
    return status.st_gid != os.getegid() and not status.st_mode & stat.S_ISVTX


def _top(place: Path, mounts: Iterable[Path], privileged: bool) -> Path:
    """The highest folder whose overlay would still let the job write in the place."""
    while (privileged or _is_ours(place)) and os.access(place.parent, os.W_OK):
        if any(point != place.parent and point.is_relative_to(place.parent) for point in mounts):
            break
        place = place.parent
    return place


def _between_mounts(top: Path, mounts: Iterable[Path]) -> list[Path]:
    """An overlay cannot span a mount, so a folder that has one below it is covered piece by piece."""
    if not any(point != top and point.is_relative_to(top) for point in mounts):
        return [top]
    with suppress(OSError):
        children = [child for child in top.iterdir() if not child.is_symlink() and os.path.isdir(child)]
        writable = [child for child in children if os.access(child, os.W_OK)]
        return [part for child in writable for part in _between_mounts(child, mounts)]
    return []


def _cover(top: Path, real: str, layer: Path, *, privileged: bool, shared: bool) -> None:
    layer.mkdir(parents=True)
    if top == _IN_MEMORY:  # data loaders pass batches through it
        kernel.mount("tmpfs", layer, kind="tmpfs")
    upper, work = layer / "upper", layer / "work"
    work.mkdir()
    upper.mkdir()
    upper.chmod(stat.S_IMODE(os.stat(real).st_mode) | stat.S_IRWXU)
    if shared:  # overlayfs could copy up none of it
        copy_small(Path(real), upper)
    options = f"lowerdir={real},upperdir={upper},workdir={work}"
    if not privileged:
        options += ",userxattr"
    kernel.mount("overlay", top, kind="overlay", options=options)
    (layer / "place").symlink_to(top)
