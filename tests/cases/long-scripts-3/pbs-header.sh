#!/bin/bash
#PBS -N vgg
#PBS -q gpuq
#PBS -l nodes=2:ppn=8
#PBS -l walltime=12:30:00
cd ${PBS_O_WORKDIR:-$PWD}
mpirun -np 2 -x NCCL_DEBUG=INFO -bind-to none -mca pml ob1 python train_hvd.py --model vgg19 --epochs 11
