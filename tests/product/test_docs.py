"""The manual's commands run as they are printed, in order, on the real cluster."""

import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from slurm_predict.cli.main import spredict
from tests.support.cluster import wait_for

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

JOB = """#!/bin/bash
#SBATCH --partition=gpu
#SBATCH --gres=gpu:v100:1
python train.py --model resnet50 --batch-size 64 --epochs 2
"""
PROGRAM = """
import argparse, time, torch
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=1)
epochs = parser.parse_known_args()[0].epochs
weight = torch.nn.Parameter(torch.zeros(1))
optimizer = torch.optim.SGD([weight], lr=0.1)
for step in range(epochs * 20):
    time.sleep(0.01)
    weight.sum().backward()
    optimizer.step()
"""
# The shipped plans need hours of real GPUs. A site's plan of the same name stands in for them.
PLAN = """
warmup_s = 0
measure_s = 0
workloads.tick.command = 'for n in $(seq 99); do echo "SPREDICT_PROGRESS step=$n"; sleep 0.01; done'

[[grid]]
workload = "tick"
node_type = "v100"
batch_per_gpu = [8, 16]
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_page(box, name):
    for block in blocks(ROOT / "docs" / name, "sh"):
        box.command("bash", "-eo", "pipefail", "-c", block)
    for block in blocks(ROOT / "docs" / name, "python"):
        box.command(sys.executable, "-c", block)


def test_the_users_page(swept, cluster):
    swept.write("train.sh", JOB + "#SPREDICT samples=1280\n")
    swept.write("train.py", PROGRAM)
    run_page(swept, "users.md")
    run_page(swept, "watching.md")
    assert list(swept.work.glob("spredict-job-*.html"))


def test_the_admins_page(box, cluster):
    for name in ("quick", "standard"):
        box.write(box.site / "plans" / f"{name}.toml", PLAN)
    cluster.accounted(box.command("sbatch", "--parsable", "--wrap=sleep 1").stdout.strip())
    wait_for(
        lambda: box.run("import", "sacct").stdout and not box.run("backtest", check=False).returncode,
        "history",
    )
    run_page(box, "admins.md")
    assert len(list(box.work.glob("*.html"))) == 2


def test_the_reference(box):
    run_page(box, "reference.md")


def test_the_readmes_commands_are_make_targets(box):
    (commands,) = blocks(ROOT / "README.md", "sh")
    for target in re.findall(r"^make (\S+)", commands, re.MULTILINE):
        assert "python" in box.command("make", "--dry-run", target, cwd=ROOT).stdout


def test_the_demo(box):
    text = box.command(sys.executable, ROOT / "examples" / "demo.py").stdout
    assert re.search(r"predicted [\d.]+ s .* actual [\d.]+ s", text)
    assert text.count("from its first progress to its end") == 2
    assert re.search(r"energy +[\d.]+ kWh.*\nsource +datasheet", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_scripts_exist(page):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    for name in re.findall(r"\b(?:benchmarks|tests|examples|plugins|site_config)/[\w/.-]*\w", text):
        assert (ROOT / name).exists()


def commands(group, path=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield " ".join((*path, name))
        if hasattr(command, "list_commands"):
            yield from commands(command, (*path, name))


def test_every_command_has_an_example_and_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    for name in commands(spredict):
        _, _, examples = CliRunner().invoke(spredict, [*name.split(), "--help"]).output.partition("  Example")
        assert f"spredict {name}" in examples
        assert name in manual
