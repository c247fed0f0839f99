#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=8 --gpus-per-node=8
read -r -d '' cmd <<EOF
echo "starting" && cd /opt/NeMo && python examples/nlp/megatron_gpt_pretraining.py \
  trainer.devices=8 trainer.num_nodes=${SLURM_JOB_NUM_NODES} trainer.max_epochs=null trainer.max_steps=50000 trainer.precision=bf16 \
  model.micro_batch_size=2 model.global_batch_size=128 model.tensor_model_parallel_size=2 model.optim.sched.warmup_steps=500
EOF
srun --container-image=nvcr.io#nvidia/nemo:24.05 --container-mounts=/data:/data bash -c "${cmd}"
