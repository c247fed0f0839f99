#!/bin/bash
#SBATCH -p gpu --gres=gpu:1 -t 9:00:00 --mem=32G
#SBATCH -J citations
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module load anaconda3/2023.09
eval "$(conda shell.bash hook)"
conda activate research || { echo "no conda env" >&2; exit 1; }

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

echo "commit: $(git rev-parse --short HEAD 2>/dev/null || echo unknown)"
git status --short | head -20
which python
python --version
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'

cd citeintent
K=5
python make_folds.py --k $K --seed 13
for ((fold = 0; fold < K; fold++)); do
    echo "---- fold $fold of $K ----"
    python run_fold.py $fold 2>&1 | tee "fold$fold.log"
    python evaluate.py --checkpoint "out/fold$fold" --batch_size 128
done
grep -h macro_f1 fold*.log | awk '{s += $2} END {print s / NR}'
