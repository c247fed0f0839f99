"""A site with a small model. Its readings are simulated: a step takes (20 + 2 x batch) ms on a V100."""

import shutil

SCRIPT = """#!/bin/bash
#SBATCH --partition=gpu
#SBATCH --gres=gpu:v100:1
python train.py --model resnet50 --dataset imagenet --batch-size 96 --epochs 2
"""
STEPS = 2 * 13346
RUNTIME_S = 30 + STEPS * 0.212
POWER_W = 250


def table():
    rows = ["workload,dataset,gpu,gpus,batch_per_gpu,step_time_s,startup_s,power_w,gpu_memory_mib"]
    for gpu, speed in (("Tesla V100-SXM2-32GB", 1), ("NVIDIA A100-SXM4-40GB", 2)):
        for batch in (16, 32, 48, 64, 128, 192, 256):
            step_s = (0.02 + 0.002 * batch) / speed
            rows.append(f"resnet50,imagenet,{gpu},1,{batch},{step_s},30,{POWER_W},{1500 + 85 * batch}")
    return "\n".join(rows) + "\n"


def train(box):
    box.run("import", "measurements", box.write("table.csv", table()))
    box.run("train")


def install(trained_site, box):
    shutil.copytree(trained_site, box.site, dirs_exist_ok=True)
    box.write("train.sh", SCRIPT)
