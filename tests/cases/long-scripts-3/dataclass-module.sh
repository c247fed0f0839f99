#!/bin/bash
#SBATCH --gres=gpu:1
export PYTHONPATH=$PWD:${PYTHONPATH:-}
python -W ignore -m lm.train --max-steps 7_000
