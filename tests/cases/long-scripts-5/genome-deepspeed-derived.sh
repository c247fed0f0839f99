#!/bin/bash
#SBATCH --job-name=dna-lm
#SBATCH --nodes=3
#SBATCH --gres=gpu:v100:4
#SBATCH --time=2-12
#SBATCH --output logs/%x.%j.txt
#SBATCH --mail-type FAIL
# mail goes to the address in ~/.forward

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 9000))
export MASTER_ADDR MASTER_PORT
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^lo,docker0

HOSTFILE=hosts.$SLURM_JOB_ID
for h in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    echo "$h slots=4"
done > "$HOSTFILE"

CARD=volta
DS=genome/ds_ampere.json
test "$CARD" != volta || DS=genome/ds_volta.json

deepspeed --hostfile "$HOSTFILE" --num_nodes $SLURM_NNODES --num_gpus=4 --launcher pdsh \
    genome/pretrain_dna.py --model hyenadna-medium --epochs 6 --kmer 1 \
    --deepspeed --deepspeed_config="$DS"

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
