#!/bin/bash
#SBATCH --array=0-2
#SBATCH -G 1
declare -A HUB=( [small]="facebook/opt-125m" [base]="facebook/opt-350m" [large]="facebook/opt-1.3b" )
declare -A MICRO
MICRO[small]=32; MICRO["base"]=16; MICRO['large']=4
SIZES=(small base large)
size=${SIZES[$SLURM_ARRAY_TASK_ID]}
readonly TOTAL=64
declare -i accum
accum=TOTAL/${MICRO[$size]}
srun python run_clm.py --model_name_or_path ${HUB[$size]} --per_device_train_batch_size ${MICRO[$size]} \
   --gradient_accumulation_steps $accum --num_train_epochs 2 --block_size $((2**10)) --do_train
