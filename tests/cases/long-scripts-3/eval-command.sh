#!/bin/bash
#SBATCH --nodes 2
#SBATCH --ntasks-per-node 1
#SBATCH --gres=gpu:h100:4
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_PORT=$(expr 10000 + $(echo -n $SLURM_JOBID | tail -c 4))
WORLD=$(($SLURM_NNODES * 4))
CMD="srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 4 --rdzv_endpoint $MASTER_ADDR:$MASTER_PORT sft.py"
CMD+=" --model_name_or_path meta-llama/Llama-2-7b-hf --run_name 'try --max_steps 5'"
CMD="$CMD --per_device_train_batch_size 2 --gradient_accumulation_steps $((128 / WORLD / 2))"
CMD="${CMD} --max_steps 1500 --bf16 True --tf32 True --model_max_length 4096 --save_steps 100 --warmup_steps 30"
echo $CMD
eval $CMD
