#!/bin/bash
#SBATCH --gres=gpu:4
cat > ds_$SLURM_JOB_ID.json <<EOT
{ "train_batch_size": 64, "gradient_accumulation_steps": 2, "fp16": {"enabled": true} }
EOT
deepspeed --include localhost:0,1 cifar_train.py --deepspeed --deepspeed_config ds_$SLURM_JOB_ID.json --epochs 4
