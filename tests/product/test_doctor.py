import json

from slurm_predict.doctor import examine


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


def test_bad_settings_do_not_end_the_examination(box):
    box.write(box.site / "site.toml", "rsik = 0.1")
    text = box.run("doctor", check=False).stdout
    assert "did you mean 'risk'" in text
    assert "nvml" in text


def test_an_old_model(swept, monkeypatch):
    for name in ("SPREDICT_SITE", "SLURM_CONF", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, swept.env[name])
    (model,) = (finding for finding in examine(now=1e10) if finding.subject == "model")
    assert "sweep again" in model.remedy
