SCRIPT = """#!/bin/bash
#SBATCH --gres=gpu:a100:2 --array=0-1 -t 90
#SBATCH --site-option=1
NETS=(resnet18 $'vgg\\e[2J')
if grep -q big /etc/x; then B=64
else B=32; fi
tar xf data.tar
python train.py --model ${NETS[$SLURM_ARRAY_TASK_ID]} -b $B \\
    --epochs 3
"""


def test_values_are_shown_with_their_lines_conflicts_and_notes(box):
    box.write("job.sh", SCRIPT)
    text = " ".join(box.run("inspect", "job.sh").stdout.split())
    for part in (
        "gpus 2 job.sh:2",
        "time_limit_s 01:30:00 job.sh:2",
        "Array task 1",
        "workload resnet18 job.sh:4",
        "epochs 3 job.sh:9",
        "batch_per_gpu unknown either 64 (job.sh:5) or 32 (job.sh:6)",
        "Other work, of unknown length: job.sh:7",
        "Note: job.sh:3: --site-option",
    ):
        assert part in text
    assert "\x1b" not in text


def test_json_with_options_hints_and_standard_input(box):
    found = box.json("inspect", "--array=0", "--json", "--set", "seq_len=8", "-t", "5", stdin=SCRIPT)
    wanted = {"workload": "resnet18", "time_limit_s": 300, "seq_len": 8, "epochs": 3, "batch_per_gpu": None}
    assert {key: found[key] for key in wanted} == wanted
    assert found["origins"]["epochs"] == "script:9"
    assert len(found["conflicts"]["batch_per_gpu"]) == 2


def test_a_missing_script_is_one_line(box):
    assert box.refused("inspect", "gone.sh") == "spredict: gone.sh: No such file or directory\n"
