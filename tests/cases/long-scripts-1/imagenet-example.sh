#!/bin/bash
#SBATCH -J inet_r18_bs512 -N 1 --gres=gpu:v100:4 -t 2-0
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
WORK=${SLURM_TMPDIR:-/tmp/$SLURM_JOB_ID}
mkdir -p "$WORK/data"
trap 'rm -rf "$WORK/data"' EXIT
for shard in /project/datasets/shards/*.tar; do
    tar -xf "$shard" -C "$WORK/data" &
done
wait
echo "staged $(du -sh "$WORK/data" | cut -f1)"
cd "$SLURM_SUBMIT_DIR/inet" || exit 1
python main.py -a resnet50 --dist-url "tcp://127.0.0.1:$((20000 + RANDOM % 1000))" \
  --multiprocessing-distributed --world-size 1 --rank 0 -j 16 "$WORK/data"
