#!/bin/bash
#SBATCH --nodes=1 --gpus=4
set -a; . ./de/job.env; set +a
module load apptainer
srun apptainer exec --nv --bind "$PWD/de:/workspace" --pwd /workspace "$IMG" bash -lc 'source /opt/venv/bin/activate && ./launch.sh'
