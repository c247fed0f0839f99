"""What the evaluator makes of whole scripts. Its agreement with bash is tested in test_against_bash.py."""

import pytest

TRAIN = "python train.py --model resnet18"
SCRIPTS = {
    "unknown condition, branches differ": (
        f"if nvidia-smi | grep -q A100; then B=64; else B=32; fi; {TRAIN} --batch-size $B --epochs 3",
        "batch=? epochs=3 trainings=1",
    ),
    "resume or not is one training": (
        f"if [ -f last.pt ]; then {TRAIN} --epochs 3 --resume last.pt; else {TRAIN} --epochs 3; fi",
        "epochs=3 trainings=1 resumes=True",
    ),
    "command extended on a condition": (
        f'C="{TRAIN} --epochs 3"; [ -e a ] && C="$C --resume a"; [ -e b ] && C+=" --seed 1"; srun $C -b 8',
        "epochs=3 batch=8 trainings=1 resumes=True",
    ),
    "array extended on a condition": (
        f'A=(--epochs 3); if [ -e a ]; then A+=(--epochs 5); fi; {TRAIN} "${{A[@]}}"',
        "epochs=? workload=resnet18",
    ),
    "early exit": (f"[ -d /no/data ] || {{ echo no; exit 1; }}; cd /x || exit; {TRAIN}", "trainings=1"),
    "exit after training": (
        f"if [ -e a ]; then {TRAIN} --epochs 1; exit; fi; {TRAIN} --epochs 2",
        "trainings=1 epochs=?",
    ),
    "after a command that may fail": (f"tar xf data.tar && {TRAIN}", "trainings=1"),
    "`in` on its own line": (f"case a\nin\na) {TRAIN};;\nesac", "trainings=1"),
    "arguments that may have moved": (
        f"go() {{ {TRAIN} -e $1 -b $3; }}; go 2 $(extras) 8",
        "epochs=2 batch=?",
    ),
    "arguments after a folder": (f"go() {{ {TRAIN} -b $3; }}; go $SLURM_TMPDIR $(scratch)/x 8", "batch=8"),
    "patterns without case": (
        f"shopt -s nocasematch; E=1; case Long in long) E=9;; esac; {TRAIN} --epochs $E -b 8",
        "epochs=? batch=8",
    ),
    "read-only": (f"B=4; readonly B=8 E=1\nE=9\n{TRAIN} --epochs $E -b $B", "epochs=? batch=8"),
    "dead code": (f"{TRAIN} --epochs 1; exit 0; {TRAIN} --epochs 2", "trainings=1 epochs=1"),
    "function never called": (f"old() {{ {TRAIN} --epochs 1; }}; {TRAIN} --epochs 2", "trainings=1 epochs=2"),
    "fallback": (f"{TRAIN} -b 64 || {TRAIN} -b 32", "trainings=1 batch=64"),
    "retries": (f"for try in 1 2 3; do {TRAIN} && break; sleep 60; done", "trainings=1"),
    "until it succeeds": (f"until {TRAIN}; do sleep 1; done", "trainings=1"),
    "retries by status": (f"while true; do {TRAIN} | tee log; [ $? -eq 0 ] && break; done", "trainings=1"),
    "counted loops": (
        f"for a in $(seq 3); do for ((i = 0; i < 2; i++)); do {TRAIN}; done; done",
        "trainings=6",
    ),
    "skipped turn": (f"for a in {{1..4}}; do [ $a = 2 ] && continue; {TRAIN}; done", "trainings=3"),
    "loop over settings": (
        f"for b in 16 32; do {TRAIN} -b $b --epochs 2; done",
        "trainings=2 batch=? epochs=2",
    ),
    "loop over output": (f"for s in $(cat seeds); do {TRAIN} --epochs 2; done", "trainings=? epochs=2"),
    "loop over lines": (
        f"E=2; while read -r s; do {TRAIN} --epochs $E; E=$((E * 2)); done < f",
        "trainings=? epochs=?",
    ),
    "loop over a here-document": (
        f"while read -r s e; do {TRAIN} --epochs $e; done <<END\n1 5\n2 5\nEND",
        "trainings=2 epochs=5",
    ),
    "value left by a loop of unknown length": (
        f"E=1; for f in x/*; do E=2; done; {TRAIN} --epochs $E",
        "epochs=?",
    ),
    "side by side": (f"for g in 0 1; do {TRAIN} --epochs 2 & done; wait", "trainings=? epochs=2"),
    "waited for in turn": (f"for g in 0 1; do {TRAIN} & wait $!; done", "trainings=2"),
    "prefix assignment": (f"E=1; E=2 {TRAIN} --epochs $E", "epochs=1"),
    "not exported": (f"E=1; bash -c '{TRAIN} --epochs ${{E:-7}}'", "epochs=7"),
    "exported function": (
        f'go() {{ {TRAIN} --epochs "$1"; }}; export -f go; srun bash -c "go 4"',
        "epochs=4",
    ),
    "subshell and pipe": (f"E=1; (E=2); echo | E=3; {TRAIN} --epochs $E", "epochs=1"),
    "script on standard input": (f"E=4; srun bash <<END\n{TRAIN} --epochs $E\nEND", "epochs=4"),
    "written script": (
        f"cat > $TMPDIR/r.sh <<'END'\n{TRAIN} --epochs $1\nEND\nbash $TMPDIR/r.sh 6",
        "epochs=6",
    ),
    "eval": (f"C='{TRAIN} --epochs $E'; E=5; eval $C", "epochs=5"),
    "scheduler's variable": (
        f"{TRAIN} -b ${{SLURM_CPUS_ON_NODE:-4}} --epochs ${{SLURM_ARRAY_TASK_ID:-9}}",
        "batch=? epochs=9",
    ),
    "unreadable settings": (
        f"B=8; source /no/site.sh; {TRAIN} -b $B --epochs ${{E:-3}}",
        "batch=? epochs=? workload=resnet18",
    ),
    "exported from a file": (f"export $(cat .env | xargs); {TRAIN} -b ${{B:-3}}", "batch=?"),
    "environments set nothing": (
        f'. ~/.bashrc; . /v/bin/activate; eval "$(conda shell.bash hook)"; {TRAIN} --epochs ${{E:-3}}',
        "epochs=3 trainings=1",
    ),
    "submits itself outside Slurm": (
        f'if [ -z "$SLURM_JOB_ID" ]; then sbatch "$0"; exit; fi; {TRAIN}',
        "trainings=1 requeues_itself=False",
    ),
    "runs itself under srun": (
        f'if [ "$1" != in ]; then srun bash "$0" in; exit; fi; {TRAIN}',
        "trainings=1",
    ),
    "requeues in a trap": (f"trap 'scontrol requeue $SLURM_JOB_ID' USR1; {TRAIN}", "requeues_itself=True"),
    "resubmits": (f"{TRAIN}; [ -e done ] || sbatch job.sh", "requeues_itself=True trainings=1"),
    "submits another": (f"{TRAIN}; sbatch other.sh", "requeues_itself=False"),
    "backquoted comment": (f"{TRAIN} \\\n  `# how long` \\\n  --epochs 3", "epochs=3"),
    "words after a redirection": (f"{TRAIN} > log --epochs 3", "epochs=3"),
    "group around a subshell": (f"{{ time ( {TRAIN} ) }} 2> times", "trainings=1"),
    "failure under set -e": (f"set -eu; {TRAIN} -e 1; false; {TRAIN} -e 2", "trainings=1 epochs=1"),
    "failure under bash -e": (f"bash -ec '{TRAIN} -e 1; [ a = b ]; {TRAIN} -e 2'", "trainings=1 epochs=1"),
    "set -e is not inherited": (f"set -e; bash -c 'false; {TRAIN}'", "trainings=1"),
    "possible failure under set -e": (f"set -e; tar xf data.tar; [ -d data ]; {TRAIN}", "trainings=1"),
    "status kept in a variable": (
        f"lspci | grep A100; S=$?; B=8; [ $S = 0 ] && B=64; {TRAIN} -b $B",
        "batch=?",
    ),
    "retries by a pipe's status": (
        f"for n in 1 2; do {TRAIN} | tee log; (( PIPESTATUS[0] )) || break; done",
        "trainings=1",
    ),
    "training on a question": (f"{TRAIN}; [ -e more ] && {TRAIN}", "trainings=?"),
    "finished early": (f"{TRAIN}; if grep -q converged log; then exit 0; fi; {TRAIN}", "trainings=?"),
    "out of time": (f"SECONDS=0; for s in 1 2; do {TRAIN}; ((SECONDS > 99)) && break; done", "trainings=?"),
    "requeues by exit status": (
        f"timeout 4h {TRAIN} -e 9; [ $? = 124 ] && scontrol requeue $SLURM_JOB_ID",
        "requeues_itself=True trainings=1 epochs=9",
    ),
    "requeueing switched off": (
        f"R=no; {TRAIN} || {{ [ $R = yes ] && sbatch $0; }}",
        "requeues_itself=False",
    ),
    "resubmits its real path": (f'{TRAIN}; sbatch "$(realpath "$0")"', "requeues_itself=True"),
    "resubmits what Slurm names": (
        f"{TRAIN}; sbatch $(scontrol show job $SLURM_JOB_ID | grep Command= | cut -d= -f2)",
        "requeues_itself=True",
    ),
    "asks for help": (f"{TRAIN} -e 1 --help; {TRAIN} -e 2", "trainings=1 epochs=2"),
    "cancels itself": (f"{TRAIN}; scancel $SLURM_JOB_ID; {TRAIN}", "trainings=1"),
    "alias": (f"shopt -s expand_aliases; alias go='{TRAIN}'\ngo -e 2; go -e 2", "trainings=2 epochs=2"),
    "reference": (f'A=(-b 8); go() {{ local -n a=$1; {TRAIN} "${{a[@]}}"; }}; go A', "batch=8"),
    "definitions for another shell": (
        f'B=8; go() {{ {TRAIN} -b $B; }}; srun bash -c "$(declare -p B); $(declare -f go); go"',
        "batch=8 trainings=1",
    ),
    "quoted for another shell": (f"""A=({TRAIN} --tag 'a -e 1' -e 3); sh -c "${{A[*]@Q}}\"""", "epochs=3"),
    "key that is set": (f"declare -A B=([a]=8); [[ -v B[a] ]] || exit; {TRAIN} -b ${{B[a]}}", "batch=8"),
    "keys have no order": (f'declare -A B=([8]=a [9]=b); K=("${{!B[@]}}"); {TRAIN} -b ${{K[0]}}', "batch=?"),
    "two temporary files": (
        f"A=$(mktemp); B=$(mktemp); echo {TRAIN} -e 1 > $A; echo {TRAIN} -e 2 > $B; bash $A",
        "epochs=1",
    ),
    "lines from a command": (f"while read -u 3 s; do srun {TRAIN}; done 3< <(seq 3)", "trainings=3"),
    "srun takes the loop's input": (f"seq 3 | while read s; do srun {TRAIN}; done", "trainings=?"),
    "unless it has its own": (f"seq 3 | while read s; do srun {TRAIN} < /dev/null; done", "trainings=3"),
    "a free port": (f"P=$(comm -23 <(seq 1024 65535) used | head -1); {TRAIN} --port $P", "trainings=1"),
    "conda's own start-up lines": (
        f'S=$(/c/bin/conda shell.bash hook); if [ $? = 0 ]; then eval "$S"; fi; {TRAIN} -e ${{E:-3}}',
        "trainings=1 epochs=3",
    ),
    "no semicolon before then": (f"if (true) then {TRAIN}; fi; if [[ a ]] then {TRAIN}; fi", "trainings=2"),
    "braces for do and done": (f"for ((i = 0; i < 3; i++)) {{ {{ {TRAIN}; }}; }}", "trainings=3"),
    "named descriptor": (f"exec {{lock}}> lock; {TRAIN}", "trainings=1"),
    "syntax error after it": (f"{TRAIN} --epochs 3\nif true; then", "epochs=3 trainings=?"),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(expect, name):
    script, wanted = SCRIPTS[name]
    expect(wanted, script + "\n")


def test_trainings_that_may_be_skipped_are_all_listed_but_not_counted(expect):
    (task,) = expect("trainings=?", f"for s in 1 2 3; do [ -e $s.done ] && continue; {TRAIN}; done\n").tasks
    assert (task.may_skip, [training.repeats for training in task.trainings]) == (True, [3])


def test_both_candidates_are_shown_with_their_lines(read):
    job = read("if [ -e a ]; then\n python train.py -b 64\nelse\n python train.py -b 32\nfi\n")
    assert job.tasks[0].trainings[0].conflicts == {"batch_per_gpu": ("64 (job.sh:3)", "32 (job.sh:5)")}


def test_a_value_carries_the_line_where_it_was_written(read):
    script = """
        source env.sh
        ARGS="--model resnet18 \\
              --epochs 3"
        python train.py $ARGS --batch-size $B \\
            --precision $1
    """
    (training,) = read(script, {"env.sh": "\n# sizes\nB=8\n"}, args=["bf16"]).tasks[0].trainings
    origins = {name: str(origin) for name, origin in training.origins.items()}
    assert origins == {
        "workload": "job.sh:3",
        "epochs": "job.sh:4",
        "batch_per_gpu": "env.sh:2",
        "precision": "command line",
    }
    assert str(training.origin) == "job.sh:5"


@pytest.mark.parametrize(
    "parser",
    [
        'while getopts "e:b:d" o; do case $o in e) E=$OPTARG;; '
        "b) B=$OPTARG;; esac; done; shift $((OPTIND - 1))",
        'eval set -- "$(getopt -o e:b:d -l long: -- "$@")"; until [ $1 = -- ]; do case $1 in '
        "-e) E=$2; shift;; -b) B=$2; shift;; esac; shift; done; shift",
        "while [[ $# -gt 1 ]]; do case $1 in -e) E=$2; "
        "shift 2;; -b*) B=${1#-b}; shift;; *) shift;; esac; done",
    ],
)
def test_scripts_that_parse_their_arguments(expect, parser):
    script = f"E=1\n{parser}\npython train.py --epochs $E -b $B --model $1\n"
    expect("epochs=7 batch=16 workload=vgg16", script, args=["-e", "7", "-d", "-b16", "vgg16"])


def test_variables_from_the_request_and_the_submitter(expect):
    script = """
        #SBATCH -N 2 --gpus-per-node=4 -c 6
        python train.py -b $((G / SLURM_NNODES / SLURM_GPUS_ON_NODE)) -j $SLURM_CPUS_PER_TASK -e ${E:-1}
    """
    env = {"G": "256", "E": "5", "SLURM_NNODES": "99"}
    expect("batch=32 loader_workers=6 epochs=5", script, env=env)
    expect("batch=8 epochs=1", script, env=env, options=["--export=G=64"])


def test_folders_wrappers_and_globs(expect, tmp_path):
    files = {
        "exp/run.sh": (
            'cd "$(dirname "${BASH_SOURCE[0]}")"\nfor c in conf/*.yaml; do python ../t.py --config $c; done\n'
        ),
        "exp/conf/a.yaml": "epochs: 4\nbatch_size: 1\n",
        "exp/conf/b.yaml": "epochs: 4\nbatch_size: 2\n",
        "conf/a.yaml": "epochs: 99\n",
    }
    job = expect(
        "trainings=2 epochs=4 batch=?", "pushd /tmp; popd; cd $SLURM_SUBMIT_DIR; ./exp/run.sh\n", files
    )
    training = job.tasks[0].trainings[1]
    assert (training.cwd, training.program) == (str(tmp_path / "exp"), str(tmp_path / "t.py"))
    assert training.files == (str(tmp_path / "exp/conf/b.yaml"),)
    expect("epochs=4", "python t.py --config conf/a.yaml\n", options=["--chdir=exp"])


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        ("sed -i s/4/5/ c.yaml", "epochs=?"),
        ("make_config > c.yaml", "epochs=?"),
        ("cp d.yaml c.yaml", "epochs=6"),
        ("echo 'epochs: 7' | tee c.yaml", "epochs=7"),
        ("printf 'a: 1\\n' > c.yaml; echo 'epochs: 8' >> c.yaml", "epochs=8"),
        ("cat > c.yaml <<END\nepochs: 9\nout: $RANDOM\nEND", "epochs=9"),
    ],
)
def test_files_are_read_as_the_script_leaves_them(expect, change, wanted):
    expect(
        wanted, f"{change}\npython train.py --config c.yaml\n", {"c.yaml": "epochs: 4", "d.yaml": "epochs: 6"}
    )


@pytest.mark.parametrize(
    "staging",
    [
        "cp -r code $TMPDIR/; cd $TMPDIR/code",
        "cp -r code /local/work; cd /local/work",
        "rsync -a code/ $SLURM_TMPDIR/w; cd $SLURM_TMPDIR/w",
        "cp -r code/* $TMPDIR; cd $TMPDIR",
    ],
)
def test_code_that_is_staged_on_the_node(expect, staging):
    expect(
        "epochs=3",
        f"{staging}\npython train.py --config c.yaml\n",
        {"code/c.yaml": "epochs: 3", "c.yaml": "epochs: 9"},
    )


def test_array_tasks_are_grouped_by_what_they_train(expect):
    script = """
        #SBATCH --array=0-39
        NETS=(resnet18 vgg16)
        python train.py --model ${NETS[SLURM_ARRAY_TASK_ID % 2]} --seed $SLURM_ARRAY_TASK_ID --epochs 3
    """
    job = expect("workload=? epochs=3 trainings=1", script)
    found = {task.trainings[0].workload: task.array_ids for task in job.tasks}
    assert found == {"resnet18": tuple(range(0, 40, 2)), "vgg16": tuple(range(1, 40, 2))}


def test_a_large_array_of_seeds_is_one_kind_of_task(expect):
    job = expect("epochs=3", "#SBATCH -a 1-100000\npython train.py --epochs 3 --seed $SLURM_ARRAY_TASK_ID\n")
    assert [len(task.array_ids) for task in job.tasks] == [100_000]


def test_one_odd_task_in_a_large_array_is_found(read):
    job = read("#SBATCH -a 1-50\nE=3; [ $SLURM_ARRAY_TASK_ID = 37 ] && E=300\npython train.py --epochs $E\n")
    assert [(task.trainings[0].epochs, len(task.array_ids)) for task in job.tasks] == [(3, 49), (300, 1)]


def test_options_in_the_first_line_hold_only_if_it_starts_the_shell(expect):
    text = f"#!/bin/bash -e\n{TRAIN}\nn=0; ((n++))\n{TRAIN}\n"
    expect("trainings=1", "", {"job.sh": text})
    expect("trainings=1", "./in.sh\n", {"in.sh": text})
    expect("trainings=2", "bash in.sh\n")


def test_a_script_knows_whether_it_was_started_or_sourced(expect):
    text = f'if [[ "${{BASH_SOURCE[0]}}" == "$0" ]]; then {TRAIN}; fi\n'
    expect("trainings=1", text)
    expect("trainings=2", ". in.sh; ./in.sh; bash in.sh\n", {"in.sh": text})


def test_zsh_counts_from_one_and_splits_no_variable(expect):
    text = f'#!/bin/zsh\nB=(8 16); S="1 2"\nfor s in $S; do {TRAIN} -b ${{B[1]}}; done\n'
    expect("batch=8 trainings=1", "", {"job.sh": text})


def test_a_python_batch_script(expect):
    source = "#!/usr/bin/env python3\n#SBATCH -t 5\nfor epoch in range(12):\n    loss.backward()\n"
    expect("epochs=12 time_limit_s=300", "", {"job.sh": source})


def test_a_login_file_sets_variables_but_casts_no_doubt(expect, tmp_path):
    files = {".bashrc": 'B=8\n. /opt/site.sh\neval "$(direnv hook bash)"\n'}
    script = "E=3\n. ~/.bashrc\npython train.py -b $B --epochs $E --grad_accum ${A:-2}\n"
    expect("batch=8 epochs=3 grad_accum=2 trainings=1", script, files, env={"HOME": str(tmp_path)})
