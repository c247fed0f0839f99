#!/bin/bash
#SBATCH --gres=gpu:1
MEM=$(nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits | head -1)
BS=8; GA=4
if [ "$MEM" -gt 40000 ]; then BS=32; GA=1; fi
python run_mlm.py --model_name_or_path bert-large-uncased --per_device_train_batch_size $BS --gradient_accumulation_steps $GA --num_train_epochs 3 --do_train
