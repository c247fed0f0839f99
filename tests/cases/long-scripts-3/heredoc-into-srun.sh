#!/bin/bash
#SBATCH --gpus=1
E=16; B=8
srun --ntasks=1 bash <<EOF
source ~/miniconda3/etc/profile.d/conda.sh
conda activate cv
B=56
python train.py --arch densenet121 \\
   --epochs $E --batch-size \$B
EOF
