#!/bin/bash
#SBATCH --gres=gpu:4 -t 3-00:00
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
TOTAL_UPDATES=125000    # Total number of training steps
TOKENS_PER_SAMPLE=512   # Max sequence length
MAX_SENTENCES=16
UPDATE_FREQ=16
if [ ! -d data-bin/wiki ]; then
  fairseq-preprocess --only-source --trainpref wiki.train.bpe --destdir data-bin/wiki --workers 60
fi
CUDA_VISIBLE_DEVICES=0,1,2,3 python $(which fairseq-train) --fp16 data-bin/wiki --task masked_lm --arch roberta_base --tokens-per-sample $TOKENS_PER_SAMPLE \
    --adam-betas '(0.9,0.98)' --total-num-update $TOTAL_UPDATES --max-sentences $MAX_SENTENCES --update-freq $UPDATE_FREQ --max-update $TOTAL_UPDATES
fairseq-generate data-bin/wiki --path checkpoints/best.pt --batch-size 128 --beam 5
