#!/bin/bash
#SBATCH --nodes=2 --gpus-per-node=2 --ntasks-per-node=1
#SBATCH --time=40:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
size=small steps=50000 prec=(--bf16)
while (($#)); do
    case $1 in
        --size) size=$2; shift 2 ;;
        --steps=*) steps=${1#*=}; shift ;;
        --half) prec=(--fp16); shift ;;
        *) echo "what is $1?" >&2; exit 2 ;;
    esac
done
micro=24
[[ $size =~ ^(large|xl)$ ]] && micro=6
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

launch=(python -m torch.distributed.run --nnodes="$SLURM_NNODES" --nproc-per-node 2
        --rdzv-backend c10d --rdzv-endpoint "$MASTER_ADDR:$MASTER_PORT" --max-restarts 3)
opts=(
    --model_name_or_path "google/mt5-$size" --do_train
    --source_prefix "translate --epochs 2: "
    # --per_device_train_batch_size 64
    --per_device_train_batch_size "$micro"
    --eval_steps 700 --generation_max_length 200
)
opts+=(--gradient_accumulation_steps "$((48 / micro))" --max_steps "$steps" "${prec[@]}")
srun "${launch[@]}" run_translation.py "${opts[@]}" --output_dir out/mt5 |& tee -a mt5.log

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
