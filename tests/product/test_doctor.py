import json
import os
import time

from slurm_predict.doctor import examine
from tests.support.sandbox import need_other_users


def findings(box):
    done = box.run("doctor", "--json", check=False)
    found = json.loads(done.stdout)
    assert done.returncode == any(finding["state"] == "fault" for finding in found)
    assert all(bool(finding["remedy"]) == (finding["state"] != "ok") for finding in found)
    return {finding["subject"]: finding for finding in found}


def test_a_healthy_site(swept, cluster, nvml):
    nvml.add(1)
    states = {subject: finding["state"] for subject, finding in findings(swept).items()}
    assert {states[name] for name in ("slurm", "accounting", "nvml", "permissions", "model", "service")} == {
        "ok"
    }


def test_faults_have_remedies(swept):
    swept.site.chmod(0o777)
    for path in swept.site.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:40])
    found = findings(swept)
    assert {found[name]["state"] for name in ("slurm", "permissions", "model", "measurements")} == {"fault"}


def test_history_that_root_imported_into_another_users_folder(box):
    need_other_users()
    imported = box.write(box.site / "history" / "jobs.json", "")
    assert findings(box)["permissions"]["state"] == "ok"
    for path in (box.site, imported.parent):
        os.chown(path, 4321, -1)
    assert f"chown -R 4321 {imported.parent}" in findings(box)["permissions"]["remedy"]


def test_bad_settings_do_not_end_the_examination(box):
    box.write(box.site / "site.toml", "rsik = 0.1")
    text = box.run("doctor", check=False).stdout
    assert "did you mean 'risk'" in text
    assert "a running service keeps its earlier settings" in text
    assert "nvml" in text


def test_names_that_the_cluster_lacks(box, cluster):
    tables = "partitions = {alls = 'fill', ALL = 'fill', all = 'fill'}\n"
    tables += "accounts = {rooot = 'fill', ROOT = 'fill'}\nusers = {no-such-user = 'fill', root = 'fill'}"
    box.write(box.site / "site.toml", f"[service]\n{tables}")
    found = json.loads(box.run("doctor", "--json", check=False).stdout)
    assert [
        (f["text"].split("'")[1], f["state"], f["remedy"]) for f in found if f["subject"] == "settings"
    ] == [
        ("alls", "fault", "did you mean 'all'?"),
        ("ALL", "fault", "did you mean 'all'?"),
        ("rooot", "note", "did you mean 'root'?"),
        ("no-such-user", "note", "check the spelling"),
    ]


def test_a_new_model_of_old_measurements_is_old(swept):
    for path in (swept.site / "measurements").iterdir():
        os.utime(path, (time.time() - 200 * 86400,) * 2)
    model = findings(swept)["model"]
    assert "200 days old" in model["text"]
    assert "sweep again" in model["remedy"]


def test_an_old_model(swept, monkeypatch):
    for name in ("SPREDICT_SITE", "SLURM_CONF", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, swept.env[name])
    (model,) = (finding for finding in examine(now=1e10) if finding.subject == "model")
    assert "sweep again" in model.remedy
