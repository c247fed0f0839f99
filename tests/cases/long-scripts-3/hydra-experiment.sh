#!/bin/bash
#SBATCH --gres=gpu:2
#SBATCH --ntasks-per-node=2
cd hy
srun python src/train.py experiment=big 'logger.tags=[a,b]' hydra.run.dir=/tmp/x bs=72
