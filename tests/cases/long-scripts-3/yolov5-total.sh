#!/bin/bash
#SBATCH --gres=gpu:4
cd ~/yolov5
python -m torch.distributed.run --nproc_per_node 4 train.py --img 640 --batch 64 --epochs 120 --data coco.yaml --weights yolov5m.pt --device 0,1,2,3
