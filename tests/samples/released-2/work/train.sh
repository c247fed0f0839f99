#!/bin/bash
#SBATCH --nodelist=cpu1
python train.py "$@"
