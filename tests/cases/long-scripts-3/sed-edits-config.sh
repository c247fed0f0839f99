#!/bin/bash
#SBATCH --gres=gpu:1
cp recipes/convnext.yaml recipes/run.yaml
sed -i "s/epochs: 70/epochs: 12/" recipes/run.yaml
python train.py --config recipes/run.yaml
