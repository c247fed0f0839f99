#!/bin/bash
#SBATCH --gres=gpu:4
python tools/train_net.py --num-gpus 4 --config-file recipes/rcnn.yaml SOLVER.IMS_PER_BATCH 24 SOLVER.AMP.ENABLED True OUTPUT_DIR out
