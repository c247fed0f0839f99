#!/bin/bash
#SBATCH --gres=gpu:1
source /project/lab/site_settings.env
EPOCHS=40
python train.py --model resnet50 --batch-size ${BATCH:-64} --epochs $EPOCHS
