#!/bin/bash
#SBATCH --gres=gpu:1
CFG_debug=recipes/none.toml; CFG_full=recipes/titan.toml
mode=${MODE-full}; ref=CFG_$mode
printf -v STEPS '%d' 900
env OMP_NUM_THREADS=4 numactl --interleave=all timeout -s INT 23h python train.py --job.config_file "${!ref}" --training.steps $STEPS
