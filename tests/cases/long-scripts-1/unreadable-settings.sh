#!/bin/bash
#SBATCH --gres=gpu:1
source /project/lab/experiment.env
python run_summarization.py --model_name_or_path t5-base --do_train --per_device_train_batch_size ${BATCH:-4} --num_train_epochs 4
