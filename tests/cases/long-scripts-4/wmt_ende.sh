#!/bin/bash
#SBATCH --account=mt
#SBATCH --gres=gpu:v100:4,nvme:100
#SBATCH --nodes=1
#SBATCH --time=72:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module --force purge
module load StdEnv/2023 gcc/12.3 python/3.11 cuda/12.2 arrow
source "$HOME/venvs/dl/bin/activate"

echo "commit: $(git rev-parse --short HEAD 2>/dev/null || echo unknown)"
git status --short | head -20
which python
python --version
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'

SRC=en TGT=de
BIN=data-bin/wmt16_${SRC}_${TGT}
SAVE=checkpoints/big_$SRC$TGT
NGPU=4
let FREQ=16/NGPU

[ -d $BIN ] || fairseq-preprocess -s $SRC -t $TGT --trainpref bpe/train --validpref bpe/dev \
    --destdir $BIN --joined-dictionary --workers 16

CUDA_VISIBLE_DEVICES=0,1,2,3 fairseq-train $BIN \
    -a transformer_wmt_en_de_big --share-all-embeddings \
    --optimizer adam --adam-betas '(0.9, 0.98)' --lr 5e-4 \
    --warmup-updates 4000 --max-tokens 3584 --update-freq $FREQ \
    --max-update 120000 --save-interval-updates 5000 --keep-last-epochs 5 \
    --eval-bleu --eval-bleu-args '{"beam": 5, "max_len_b": 10}' \
    --fp16 --save-dir $SAVE

python scripts/average_checkpoints.py --inputs $SAVE --num-epoch-checkpoints 5 --output $SAVE/avg.pt
fairseq-generate $BIN --path $SAVE/avg.pt --batch-size 128 --beam 4 --remove-bpe > gen.out
grep ^H gen.out | sort -V | cut -f3- | sacrebleu -t wmt14 -l $SRC-$TGT
