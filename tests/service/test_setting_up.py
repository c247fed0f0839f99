"""`spredict init`, and what `doctor` is told of the plugin and the service."""

import re
import shutil
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import pytest

from slurm_predict import __version__
from slurm_predict.history.archive import note_imported
from slurm_predict.limit.service_files import save_status
from slurm_predict.records.decisions import ServiceStatus
from slurm_predict.service.checkup import check_protection, check_service
from slurm_predict.service.guard import UNSEEN
from slurm_predict.service.site_setup import initialise
from slurm_predict.site.settings import ServiceSettings, Settings
from tests.product.test_docs import PLAN, ROOT, blocks
from tests.service.support import CLUSTER, ME, NOW, open_site, plugin_text
from tests.support.needs import need
from tests.support.sandbox import ORDINARY_USER, need_other_users

WELL = ServiceStatus(NOW, "ctl", __version__, asked=40, guarded_jobs=3)


def test_init_writes_valid_settings_from_the_cluster_and_never_replaces_them(box, cluster):
    said = box.run("init", "--data-dir", box.root / 'shared "data"').stdout
    assert "Set JobSubmitPlugins=lua in" in said
    assert f"{box.site}/install/job_submit.lua {cluster.folder}/etc/job_submit.lua" in said
    site = open_site(box.site)
    assert (site.places.data, site.settings.service.mode) == (box.root / 'shared "data"', "shadow")
    assert site.settings.service.slurm_user == ME

    text = site.places.site_settings.read_text()
    assert '# "gpu" = "fill"  # default limit 04:00:00, maximum 1-00:00:00' in text
    assert set(tomllib.loads(text.replace('# "', '"'))["gpu_names"]) == {"a100", "v100"}

    own = '[service]\nsocket = "/run/a \\"b/s"\n'
    site.places.site_settings.write_text(own)
    setup = box.json("init", "--json")
    assert (setup["written"], site.places.site_settings.read_text()) == (False, own)
    assert r'local SOCKET = "/run/a\032\034b/s"' in (box.site / "install" / "job_submit.lua").read_text()
    for step in setup["steps"]:
        subprocess.run(["sh", "-n", "-c", "\n".join(step["commands"])], check=True)
    unit = (box.site / "install" / "spredict.service").read_text()
    assert f'ExecStart="{sys.executable}" -P -m slurm_predict serve\n' in unit
    assert f'Environment="SPREDICT_SITE={box.site}"' in unit

    need("systemd-analyze")
    units = [path for path in (box.site / "install").iterdir() if path.suffix in (".service", ".timer")]
    assert len(units) == 3
    assert "spredict" not in box.command("systemd-analyze", "verify", *units).stderr


def test_after_the_printed_steps_an_ordinary_user_can_sweep_and_the_manuals_change_fits(box, cluster):
    need_other_users()
    box.write(box.site / "plans" / "quick.toml", PLAN)
    setup = box.json("init", "--json", "--data-dir", box.root / "data", "--sweeper", ORDINARY_USER)
    places = open_site(box.site).places
    note_imported(places, time.time())  # a first import asks for months, day by day
    for step in setup["steps"][:2]:
        box.command("sh", "-ec", "\n".join(step["commands"]), env={"PATH": f"{box.env['PATH']}:/usr/sbin"})
    as_sweeper = (shutil.which("runuser", path="/usr/sbin:/sbin"), "-u", ORDINARY_USER, "--", "spredict")
    box.command(*as_sweeper, "sweep", "run", "quick")
    assert "2 new" in box.command(*as_sweeper, "sweep", "collect").stdout

    [change] = blocks(ROOT / "docs" / "admins.md", "diff")
    text = places.site_settings.read_text()
    for old, new in re.findall(r"^-(.*)\n\+(.*)$", change, re.MULTILINE):
        text = text.replace(old, new)
    places.site_settings.write_text(text)
    settings = open_site(box.site).settings.service
    assert (settings.guard, settings.partitions) == (True, {"gpu": "fill"})


def test_init_without_slurm_writes_nothing(box):
    assert box.refused("init")
    assert "no user 'no-such-user'" in box.refused("init", "--sweeper", "no-such-user")
    assert list(box.site.iterdir()) == []


@pytest.mark.parametrize(
    ("service", "is_soft", "version", "expected"),
    [
        (ServiceSettings("fill"), False, "22.05.8", []),
        (ServiceSettings("tighten", guard=True), False, "23.02.7", []),
        (ServiceSettings(users={"ada": "tighten"}), False, "22.05.8", [("note", "guard = true")]),
        (ServiceSettings(), False, "23.11.0", [("note", "time_min_as_soft_limit")]),
        (ServiceSettings("tighten"), True, "24.11.5", [("ok", ""), ("fault", "a DefaultTime")]),
    ],
)
def test_what_protects_jobs(service, is_soft, version, expected):
    cluster = replace(CLUSTER, has_soft_limits=is_soft)
    found = list(check_protection(Settings(service=service), cluster, {"SLURM_VERSION": version}))
    for finding, (state, remedy) in zip(found, expected, strict=True):
        assert (finding.state, remedy in finding.remedy) == (state, True)


@pytest.mark.parametrize(("version", "is_suggested"), [("22.05.8", False), ("24.11.5", True)])
def test_init_recommends_soft_limits_where_slurm_has_them(box, version, is_suggested):
    client = SimpleNamespace(cluster=lambda: CLUSTER, config=lambda: {"SLURM_VERSION": version})
    setup = initialise(open_site(box.site), client, None, ME)
    assert any("time_min_as_soft_limit" in step.what for step in setup.steps) == is_suggested


def faults(box, status, plugins="lua", text=None):
    box.write(box.site / "site.toml", "[service]\nguard = true\n")
    box.write("job_submit.lua", text or plugin_text("/run/spredict/service.sock"))
    site = open_site(box.site)
    if status:
        save_status(site.places, status)
    found = check_service(
        site, {"JobSubmitPlugins": plugins, "SLURM_CONF": str(box.work / "slurm.conf")}, NOW
    )
    return "\n".join(f"{finding.text} -> {finding.remedy}" for finding in found if finding.remedy)


def test_a_site_without_the_service_and_one_with_a_sound_one_have_no_fault(box):
    assert [finding.remedy for finding in check_service(open_site(box.site), {}, NOW)] == [""]
    assert faults(box, WELL, "require_timelimit,job_submit/lua") == ""


@pytest.mark.parametrize(
    ("status", "options", "expected"),
    [
        (None, {}, "never run -> run `systemctl start"),
        (replace(WELL, running=False), {}, "was stopped"),
        (replace(WELL, time=NOW - 900), {}, "serve --restore"),
        (replace(WELL, failed=20), {}, "20 of 40 jobs got no answer"),
        (replace(WELL, faults=("cannot import accounting",)), {}, "cannot import accounting"),
        (replace(WELL, guard_fault="squeue hangs"), {}, "nothing is shortened, since squeue hangs"),
        (replace(WELL, version="0.0.0"), {}, "restart it"),
        (WELL, {"plugins": "(null)"}, "lacks lua"),
        (replace(WELL, asked=0), {}, "LuaSocket"),
        (replace(WELL, asked=0), {"text": "-- the site's own"}, "is not spredict's"),
        (replace(WELL, asked=0), {"text": plugin_text("/run/other")}, "asks at /run/other"),
        (WELL, {"text": "-- spredict/1, of an earlier release"}, "not that of this version"),
        (replace(WELL, guard_fault=UNSEEN), {}, "has not seen the queue"),
    ],
)
def test_each_fault_has_a_remedy(box, status, options, expected):
    assert expected in faults(box, status, **options)


def test_a_silent_service_is_not_blamed_on_the_plugin(box):
    [fault] = faults(box, replace(WELL, time=NOW - 900)).splitlines()
    assert fault.startswith("no sign of life")


def test_installing_again_keeps_the_plugin_that_is_in_force(box):
    config = {"SLURM_CONF": str(box.work / "slurm.conf")}
    client = SimpleNamespace(cluster=lambda: CLUSTER, config=lambda: config)
    [step] = [s for s in initialise(open_site(box.site), client, None, ME).steps if "lua-socket" in s.what]
    box.write("job_submit_site.lua", "-- left by an earlier installation")
    box.write("job_submit.lua", "-- today's rules")
    for _ in range(2):
        box.command("sh", "-ec", "\n".join(step.commands))
        assert (box.work / "job_submit_site.lua").read_text() == "-- today's rules"
    assert (box.work / "job_submit_site.lua.~1~").read_text() == "-- left by an earlier installation"
