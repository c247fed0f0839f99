#!/bin/bash
#SBATCH --gres=gpu:1
python main_pretrain.py --model vit_large --batch_size 64 --epochs 400
python main_finetune.py --model vit_large --batch_size 32 --epochs 50 --finetune out/ckpt.pth
python main_finetune.py --eval --model vit_large --batch_size 128 --resume out/ft.pth
