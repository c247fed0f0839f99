#!/bin/bash
#SBATCH --job-name kws
#SBATCH --gres=localssd:50,gpu:h100_2g.20gb:1
#SBATCH --time=95:10
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE
# software stack
ml purge >/dev/null 2>&1
ml Python/3.11.3 CUDA/12.2.0
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
export PYTHONFAULTHANDLER=1

cat <<-'NOTE' >&2
	To reproduce the paper instead:
	python kws/train_kws.py --model bcresnet8 --batch-size 100 --epochs 200
	NOTE

python3 kws/train_kws.py --model MatchboxNet --epochs 26 --batch-size 384 --time-masks 2 \
    1>kws.out 2>kws.err || exit 1

# queue the distillation once this has worked
cat > distil.sbatch <<FOLLOW
#!/bin/bash
#SBATCH --gres=gpu:a100:2
#SBATCH --time=20:00:00
#SBATCH --array=1-8
python kws/train_kws.py --model tcresnet8 --batch-size 1024 --epochs 90 --teacher runs/$SLURM_JOB_ID
FOLLOW
sbatch --dependency=afterok:$SLURM_JOB_ID distil.sbatch
sbatch -t 30 --wrap "python kws/train_kws.py --model dscnn --batch-size 64 --epochs 3"

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
