#!/bin/bash
#SBATCH -N 2 -n 8 --gres=gpu:4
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
mpirun -np $SLURM_NTASKS -bind-to none -map-by slot -x NCCL_DEBUG=INFO -x PATH -mca pml ob1 -mca btl ^openib \
  singularity exec --nv -B $WORK:/data --env A=1 /images/hvd.sif python pytorch_imagenet_resnet50.py --model resnet50 --batch-size 64 --val-batch-size 32 --epochs 55 --fp16-allreduce
