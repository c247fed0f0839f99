#!/bin/bash
#SBATCH --gres=gpu:1
BS=32; EP=10; NET=resnet18
( BS=64; echo $BS )
echo 5 | read EP
tune() { local NET=vgg11; echo $NET; }
tune
never() { BS=1; }
EP=77 python train.py --model $NET --batch-size $BS --epochs $EP
