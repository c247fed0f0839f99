#!/bin/bash
#SBATCH -J esm-continue
#SBATCH -N 4
#SBATCH --ntasks-per-node 1
#SBATCH --gres gpu:4
#SBATCH -t 2-00:00:00
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 9000))
export MASTER_ADDR MASTER_PORT
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^lo,docker0

K=1000
LAUNCHER="torchrun --nnodes $SLURM_NNODES --nproc_per_node 4 --node_rank \$SLURM_PROCID \
  --master_addr $MASTER_ADDR --master_port $MASTER_PORT"
read -r -d '' TRAIN_FLAGS <<FLAGS
--model_name_or_path facebook/esm2_t33_650M_UR50D --do_train --max_seq_length 768 \
--per_device_train_batch_size 10 --gradient_accumulation_steps 3 \
--max_steps $((72 * K)) --warmup_steps $((2 * K)) --bf16 true --fp16 false --output_dir out/esm
FLAGS
CMD="$LAUNCHER run_mlm.py $TRAIN_FLAGS"
BOX="singularity exec --nv -e -B /scratch -B $PWD --env HF_HOME=/scratch/hf images/bio.sif"
echo "$CMD"
srun --wait=60 --jobid $SLURM_JOB_ID $BOX bash -lc "$CMD" 2>&1 | tee "esm-$SLURM_JOB_ID.log"

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
