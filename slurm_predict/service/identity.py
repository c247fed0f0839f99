"""Who the service and its script reader run as."""

import os
import pwd

from slurm_predict.errors import SpredictError


def account_named(name: str, setting: str) -> pwd.struct_passwd:
    """A user that this process is, or can become."""
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        raise SpredictError(
            f"there is no user {name!r}; set {setting} under [service] in site.toml"
        ) from None
    if os.geteuid() not in (0, entry.pw_uid):
        raise SpredictError(
            f"cannot become {name} (the setting {setting}); start `spredict serve` as root: it gives up"
            " root's rights at once"
        )
    return entry


def become(entry: pwd.struct_passwd) -> None:
    """For good: there is no way back to root."""
    if os.geteuid() != entry.pw_uid:
        os.initgroups(entry.pw_name, entry.pw_gid)
        os.setgid(entry.pw_gid)
        os.setuid(entry.pw_uid)
