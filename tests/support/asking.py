"""Questions about a script, asked in this process."""

from slurm_predict.learn.train_all import train_steps
from slurm_predict.predict.question import Site, question_for
from slurm_predict.script.command_line import load_submission
from slurm_predict.stepmodel.measurement_files import add_measurements

RESNET = "python train.py --model resnet50 --dataset imagenet --batch-size 64 --epochs 2"


def site_in(folder):
    return Site.open({"HOME": str(folder), "SPREDICT_SITE": str(folder / "site")})


def trained(folder, rows):
    site = site_in(folder)
    add_measurements(site.places, rows)
    train_steps(site.places, site.catalog)
    return site_in(folder)


def asked(site, folder, header="--gres=gpu:v100:1", body=RESNET, **hints):
    directives = "".join(f"#SBATCH {option}\n" for option in header.split())
    (folder / "job.sh").write_text(f"#!/bin/bash\n{directives}{body}\n")
    words = [f"{name}={value}" for name, value in hints.items()]
    return question_for(load_submission(["job.sh"], cwd=folder, env={}, hints=words, read_stdin=bytes), site)
