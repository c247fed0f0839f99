#!/bin/bash
#SBATCH --gres=gpu:1
pip install -q -r requirements.txt
tensorboard --logdir runs --port 6006 &
time python train_ddpm.py --model_dir ckpt/unet --teacher_model resnet50 --timesteps 1000 --sampling_steps 50 \
   --val_batch_size 4 --train_batch_size 18 --n_epochs 60 --start_epoch 0 --save_every_epochs 5
exit 0
python train_ddpm.py --train_batch_size 2 --n_epochs 1
