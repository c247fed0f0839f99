"""Values that a script picks from a file. The filters are compared with the real ones."""

import shlex

import pytest

from tests.script.test_against_bash import by_bash
from tests.support.needs import need

TABLE = "id model  batch\n1 resnet18 32\n# off\n\n02 ViT-B/16 64\n3\tlast,one 8"
KNOWN = r"""
sed -n 2p
sed '5q;d'
sed -n '2,3p;$p'
sed -n '2{p;q}'
sed '2!d'
sed -e '/^#/d' -e '/^$/d' -e 1d
sed 's/[0-9]\+/<&>/g'
sed -E 's|^([0-9]+) +(\w+).*|\2=\1|'
sed -n 's/^1 \(.*\) .*/\1/p'
sed 's/[[:space:]]*$//; s/ViT-B\/16/a\&b/'
head -3 | tail -n 1
head -n -2
tail -n +5
tail -n0
wc -l
wc -w
cut -d' ' -f2,4
cut -d ' ' -f 2-
cut -f2
cut -c-3
tr -s ' ' ,
tr -d '\n#'
tr '[:upper:]' a-z
grep -v '^#'
grep -ci vit
grep -E -m1 '^[0-9]{1,2} '
grep -F '/16'
grep -x '# off'
awk 'NR == 2'
awk -v n=4 'NR==n+1 {print $2, $NF}'
awk -v id=2 '$1 == id {print $3}'
awk '$1 == "2" {print $3}'
awk -F, 'NF > 1 {print $2; exit}'
awk '!/^#/ && NF {print NR}'
awk 'END {print NR}'
tail -n 2 | xargs
seq 8 11 | sort -nr
echo '(7 + 2) * 10 / 4' | bc
export V=1; echo 'a: ${V} $W.' | envsubst
echo '{"a": [{"b": "x"}]}' | jq -r '.a[0].b'
"""
UNKNOWN = r"""
sed -n "$(oracle)p"
sed 's/a/b/2'
sed -n '/1/,/3/p'
sed -E 's/(a+)+$/x/'
sed -E 's/res|resnet/x/'
sed 's/model/\U&/'
awk '{s += $3} END {print s}'
awk '{print $1 $2}'
awk '{print $3 > "out"}'
awk 'BEGIN {print 1}'
grep -o '[0-9]*'
shuf -n 1
echo 1 / 3 | bc -l
echo $$ | wc -c
echo $$ | tr 1 '\n' | wc -l
echo $$ | sed 's/.$//'
"""


@pytest.mark.parametrize("command", KNOWN.strip().split("\n"))
def test_a_filter_prints_what_the_real_one_does(read, command):
    need("bash")
    word = f'"$(printf %s {shlex.quote(TABLE)} | {{ {command}; }})"'
    answers = {"bc": "22", "envsubst": "a: 1 .", "jq": "x"}  # these may not be installed
    stated = [[text] for name, text in answers.items() if f"| {name}" in command]
    (training,) = read(f"python train.py {word}\n").tasks[0].trainings
    assert [list(training.arguments)] == (stated or by_bash(f"emit {word}"))


@pytest.mark.parametrize("command", UNKNOWN.strip().split("\n"))
def test_any_other_form_is_unknown(expect, command):
    expect("epochs=?", f"E=$(printf %s {shlex.quote(TABLE)} | {command})\npython train.py --epochs ${{#E}}\n")


def test_each_array_task_takes_its_own_line(read):
    script = """
        #SBATCH --array=1-500
        read -r M B < <(sed -n ${SLURM_ARRAY_TASK_ID}p grid.txt)
        python train.py --model $M --batch-size $B
    """
    job = read(script, {"grid.txt": "resnet18 32\n" * 499 + "vgg16 8\n"})
    found = [
        (task.trainings[0].workload, task.trainings[0].batch_per_gpu, len(task.array_ids))
        for task in job.tasks
    ]
    assert found == [("resnet18", 32, 499), ("vgg16", 8, 1)]


@pytest.mark.parametrize(
    ("wanted", "script"),
    [
        ("trainings=2 epochs=3", "while read -r a; do python train.py $a; done < runs.txt"),
        ("trainings=2 epochs=3", 'mapfile -t L < runs.txt; for a in "${L[@]}"; do python train.py $a; done'),
        ("trainings=2 epochs=3", "for n in 1 2; do python train.py $(sed -n ${n}p runs.txt); done"),
        ("epochs=?", "python prepare.py; python train.py --epochs 9 $(head -1 runs.txt)"),
        ("epochs=? trainings=2", "for n in 1 2; do python train.py --epochs $(< left.txt); done"),
        ("epochs=?", "cp /elsewhere/n.txt left.txt; python train.py --epochs $(cat left.txt)"),
        ("epochs=?", "E=1; grep -q done left.txt && E=2; python train.py --epochs $E"),
    ],
)
def test_a_file_of_data_holds_until_a_program_may_have_written_it(expect, wanted, script):
    expect(wanted, script + "\n", {"runs.txt": "--epochs 3 --lr 1\n--epochs 3 --lr 2\n", "left.txt": "7\n"})
