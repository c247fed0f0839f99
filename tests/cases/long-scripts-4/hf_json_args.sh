#!/bin/bash
#SBATCH --job-name="ner xlmr #3"
#SBATCH --gres=gpu
#SBATCH --constraint=avx512
#SBATCH --time=5:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module load apptainer
# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

export APPTAINER_CACHEDIR=/scratch/$USER/apptainer
IMG=/containers/transformers_4.41.sif
in_container() {
    apptainer exec --nv --cleanenv --env HF_HOME="$HF_HOME" --bind /scratch "$IMG" "$@"
}
in_container pip list | grep -i -E 'torch|transformers'
in_container python3 ner/convert_conll.py --max_length 510 raw/ data/
in_container python3 ner/run_ner.py ner/masakha.json
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
