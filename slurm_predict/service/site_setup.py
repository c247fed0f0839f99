"""`spredict init`: a site's first settings from the live cluster, and the files and steps to install."""

import json
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import jinja2

from slurm_predict.predict.question import Site
from slurm_predict.records.cluster import Cluster
from slurm_predict.records.frozen import frozen
from slurm_predict.resources import shipped, shipped_table
from slurm_predict.service.checkup import could_have_soft_limits
from slurm_predict.site.atomic_files import write_whole
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.textfiles import printable
from slurm_predict.units import slurm_duration

_UNITS = ("spredict.service", "spredict-train.service", "spredict-train.timer")
_NODE_SCRIPTS = ("prolog.sh", "epilog.sh")


@frozen
class SetupStep:
    what: str
    commands: tuple[str, ...]


@frozen
class Setup:
    settings: Path
    written: bool  # False if the site had settings already: they are never replaced
    files: Path
    steps: tuple[SetupStep, ...]


def initialise(site: Site, client: SlurmClient, data_dir: Path | None, sweeper: str) -> Setup:
    """Write the site's first settings and the files to install, all inside the site's folder."""
    cluster, config, places = client.cluster(), client.config(), site.places
    user = site.settings.service.slurm_user or config.get("SlurmUser", "slurm").partition("(")[0]
    written = not places.site_settings.exists()
    if written:
        write_whole(places.site_settings, _settings(site, cluster, user, data_dir).encode())
    files = places.site / "install"
    for name, text in _files(site, user).items():
        write_whole(files / name, text.encode())
    data = data_dir if written and data_dir else places.data
    steps = _steps(site, data, user, sweeper, config, suggests_soft=could_have_soft_limits(cluster, config))
    return Setup(places.site_settings, written, files, tuple(steps))


def _quoted(text: object) -> str:
    """Quote a value as a TOML string."""
    return json.dumps(str(text), ensure_ascii=False)


def _settings(site: Site, cluster: Cluster, user: str, data_dir: Path | None) -> str:
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"quoted": _quoted, "printable": printable, "duration": slurm_duration}
    template = environment.from_string(shipped("site_config", "site.toml.j2").read_text())
    defaults = shipped("site_config", "defaults.toml")
    facts = {"cluster": cluster, "catalog": site.catalog, "user": user, "data_dir": data_dir}
    return template.render(facts, defaults=defaults)


def _files(site: Site, user: str) -> dict[str, str]:
    """Return the files to install, by name: the shipped ones, with this site's paths and user filled in."""
    socket, python = site.settings.service.socket, sys.executable
    # In a Lua string, any byte can be written as a backslash and three decimal digits.
    lua_socket = re.sub(rb"[^\w/.+-]", lambda byte: b"\\%03d" % ord(byte[0]), bytes(socket)).decode()
    swaps = {
        'local SOCKET = "/run/spredict/service.sock"': f'local SOCKET = "{lua_socket}"',
        "=/usr/local/bin/spredict ": f"={_for_systemd(python)} -P -m slurm_predict ",
        "=SPREDICT_SITE=/etc/spredict": f"={_for_systemd(f'SPREDICT_SITE={site.places.site}')}",
        "User=slurm": f"User={user}",
    }
    pattern = re.compile("|".join(map(re.escape, swaps)))
    files = {
        name: pattern.sub(lambda match: swaps[match[0]], shipped("plugins", name).read_text())
        for name in ("job_submit.lua", "alerts.yml", *_UNITS)
    }
    variables = f"SPREDICT_PYTHON={shlex.quote(python)}\nSPREDICT_SITE={shlex.quote(str(site.places.site))}\n"
    files |= {name: shipped("plugins", name).read_text() for name in _NODE_SCRIPTS}
    files["spredict.env"] = variables
    return files


def _for_systemd(text: str) -> str:
    return _quoted(text).replace("%", "%%")


def _steps(
    site: Site, data: Path, user: str, sweeper: str, config: Mapping[str, str], *, suggests_soft: bool
) -> Iterator[SetupStep]:
    files = site.places.site / "install"
    etc = Path(config.get("SLURM_CONF", "/etc/slurm/slurm.conf")).parent
    plugins = [name for name in config.get("JobSubmitPlugins", "").split(",") if name not in ("", "(null)")]
    values = {
        "user": user,
        "sweeper": sweeper,
        "data": data,
        "python": sys.executable,
        "site_variable": f"SPREDICT_SITE={site.places.site}",
        "our_plugin": files / "job_submit.lua",
        "plugin": etc / "job_submit.lua",
        "own_plugin": etc / "job_submit_site.lua",
        "plugins": ",".join([*plugins, "lua"]),
        "slurm_conf": etc / "slurm.conf",
        "node_folder": etc / "spredict",
    }
    words = {name: shlex.quote(str(value)) for name, value in values.items()}
    words["units"] = shlex.join(str(files / name) for name in _UNITS)
    words["node_files"] = shlex.join(str(files / name) for name in (*_NODE_SCRIPTS, "spredict.env"))
    is_needed = {"enable": not {"lua", "job_submit/lua"} & set(plugins), "soft": suggests_soft}
    for name, step in shipped_table("install.toml").items():
        if is_needed.get(name, True):
            commands = tuple(command.format_map(words) for command in step["commands"])
            yield SetupStep(step["what"].format_map(values), commands)
