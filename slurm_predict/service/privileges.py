"""Who the service and its script reader run as."""

import os
import pwd

from slurm_predict.errors import SpredictError


def account_named(name: str, setting: str) -> pwd.struct_passwd:
    """Look up the user that a setting names, and check that this process is or can become that user."""
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        remedy = f"set {setting} under [service] in site.toml"
        raise SpredictError(f"there is no user {name!r}; {remedy}") from None
    if os.geteuid() not in (0, entry.pw_uid):
        remedy = "start `spredict serve` as root: it gives up root's rights at once"
        raise SpredictError(f"cannot become {name} (the setting {setting}); {remedy}")
    return entry


def become(entry: pwd.struct_passwd) -> None:
    """Switch this process to another user, with no way back to root."""
    if os.geteuid() != entry.pw_uid:
        os.initgroups(entry.pw_name, entry.pw_gid)
        os.setgid(entry.pw_gid)
        os.setuid(entry.pw_uid)
