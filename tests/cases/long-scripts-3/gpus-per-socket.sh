#!/bin/bash
#SBATCH -N 1 --sockets-per-node=2 --gpus-per-socket=2 -t 0:20
nvidia-smi
