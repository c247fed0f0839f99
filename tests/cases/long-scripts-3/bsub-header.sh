#!/bin/bash
#BSUB -q volta
#BSUB -W 90
#SBATCH --gpus 2
horovodrun -np 2 -H localhost:2 python pytorch_mnist_train.py --batch-size 30 --test-batch-size 1000 --epochs 3
