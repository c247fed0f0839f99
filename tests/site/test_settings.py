import dataclasses
import re

import pytest

from slurm_predict.errors import InputError
from slurm_predict.resources import shipped
from slurm_predict.site.places import locate
from slurm_predict.site.settings import Settings, load_settings

TEXT = '# Zürich\npolicy = "tighten"\nrisk = 0.02\n\n[gpu_names]\nTesla = "V100"\n'
WANTED = Settings(policy="tighten", risk=0.02, gpu_names={"Tesla": "V100"})


def load(tmp_path, site, user=None):
    for name, text in (("site.toml", site), ("settings.toml", user)):
        if text is not None:
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(tmp_path / "site.toml", tmp_path / "settings.toml")


def test_the_shipped_file_shows_every_setting_with_its_default(tmp_path):
    text = shipped("site_config", "defaults.toml").read_text()
    assert load(tmp_path, text) == Settings()
    for field in (*dataclasses.fields(Settings), *dataclasses.fields(Settings().service)):
        assert re.search(rf"^(# |\[|\[service\.)?{field.name}( =|\])", text, re.MULTILINE), field.name


def test_the_example_site_is_valid():
    assert load_settings(shipped("site_config", "site.example.toml"), None).price_per_kwh


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("policy", "Policy").replace("tighten", "TIGHTEN").replace("gpu_names", "GPU-Names"),
    ],
)
def test_settings_as_people_save_them(tmp_path, saved):
    assert load(tmp_path, saved) == WANTED


@pytest.mark.parametrize(
    ("saved", "place"),
    [
        (TEXT.encode("utf-16"), "site.toml, line 1"),
        (b'# Z\xfcrich\ncurrency = "\x80"\n', "site.toml, line 2"),
        (b'[service.users]\n"j\xfcrg" = "fill"\n', "site.toml, line 2"),
        (b"risk =\xa00.02\n", "site.toml, line 1"),
        (b'data_dir = "/data/#1/z\xfcrich"\n', "site.toml"),
    ],
)
def test_a_setting_in_another_encoding_is_refused(tmp_path, saved, place):
    with pytest.raises(InputError, match=rf"{place}: .* save .* as UTF-8"):
        load(tmp_path, saved)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\npolcy = 'fill'", "line 2: polcy: unknown name; did you mean 'policy'"),
        ("policy = 'fil'", "line 1: policy: 'fil' is not valid; did you mean 'fill'"),
        ("risk = 1", "line 1: risk: 1 is not between"),
        ("risk = nan", "line 1: risk: expected a number"),
        ("risk = 0,02", "line 1: not valid TOML.*decimals with a point"),
        ("annotate = 'no'", "line 1: annotate: expected true or false"),
        ("risk = 0.1\nRisk = 0.2", "line 2: Risk: given twice"),
        ("[service]\n\ngaurd = true", "line 3: service.gaurd: unknown name; did you mean 'guard'"),
        ("\0damaged", "line 1: not a text file"),
        ("#" * (5 << 20), "larger than the limit of 4 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_settings_are_refused_by_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"site.toml.*{message}"):
        load(tmp_path, text)


def test_a_user_overrides_only_what_they_set(tmp_path):
    assert load(tmp_path, TEXT, "Policy = 'fill'") == dataclasses.replace(WANTED, policy="fill")


def test_a_user_cannot_set_what_is_the_sites(tmp_path):
    with pytest.raises(InputError, match="sweep_factor: unknown name"):
        load(tmp_path, None, "sweep_factor = 1")


def test_places(tmp_path):
    (tmp_path / "site.toml").write_text("data_dir = '/shared/data'")
    places, _ = locate({"SPREDICT_SITE": str(tmp_path), "HOME": "/home/u"})
    assert (str(places.data), str(places.state)) == ("/shared/data", "/home/u/.local/state/spredict")
