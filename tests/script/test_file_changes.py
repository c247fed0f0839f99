"""Files that a job changes before its training reads them."""

import pytest

DIFF = "--- a/conf/{0}\n+++ b/conf/{0}\n@@ -1 +1 @@\n-epochs: 4\n+epochs: 5\n"
FILES = {
    ".git/HEAD": "ref: refs/heads/main\n",
    "conf/a.yaml": "epochs: 4\n",
    "new/a.yaml": "epochs: 6\n",
    "lib/.git/HEAD": "ref: refs/heads/main\n",
    "conf/new/a.yaml": "epochs: 2\n",
    "tweak.py": "with open('conf/a.yaml', 'w') as file:\n    yaml.dump(settings(), file)\n",
    "prepare.py": "torch.save(tensors(yaml.safe_load(open('conf/a.yaml'))), 'data.pt')\n",
    "a.patch": DIFF.format("a.yaml"),
    "b.patch": DIFF.format("b.yaml"),
}


@pytest.mark.parametrize(
    ("epochs", "change"),
    [
        ("?", "git checkout long-runs"),
        ("?", "git switch -c mine origin/theirs"),
        ("?", "(cd new; git pull -q)"),
        ("?", "git -c a=b -C new reset --hard HEAD~1"),
        ("?", "git stash pop"),
        ("?", "git checkout v1 -- conf"),
        ("?", "[ -e flag ] && git merge other"),
        ("?", "git apply a.patch"),
        ("?", "git apply unseen.patch"),
        ("?", "patch -p1 < a.patch"),
        ("?", "git diff other | patch -p1"),
        ("?", "svn update"),
        ("4", "git apply b.patch; patch -p1 -i b.patch"),
        ("4", "git checkout v1 -- new; git -C lib pull"),
        ("4", "git checkout -b run; git fetch; git stash list; git reset; git log -1"),
        ("7", "git pull; echo 'epochs: 7' > conf/a.yaml"),
        ("?", "echo 'epochs: 7' > conf/a.yaml; git checkout ."),
        ("?", "sed -i -e 's/^epochs:.*/epochs: 9/' conf/a.yaml"),
        ("?", 'sed -i "s/4/$(best)/" conf/a.yaml'),
        ("?", "sed -i s/4/5/ conf/*.yaml"),
        ("?", "perl -pi -e s/4/5/ conf/a.yaml"),
        ("?", "find conf -type f -exec sed -i s/4/5/ {} +"),
        ("?", "find conf -type f | xargs -I{} sed -i s/4/5/ {}"),
        ("?", "sed s/6/8/ new/a.yaml > conf/a.yaml"),
        ("6", "cat new/a.yaml > conf/a.yaml"),
        ("6", "cp -t conf new/a.yaml"),
        ("?", "cp -n new/a.yaml conf"),
        ("?", "cp new/*.yaml conf"),
        ("?", "rsync -a new/ conf"),
        ("?", "wget -O conf/a.yaml https://example.org/x"),
        ("?", "scp login:a.yaml conf"),
        ("?", "tar xzf /backup/configs.tgz"),
        ("4", "tar xf /data/images.tar; cp -r /data/images/* .; rm -rf out *.yaml"),
        ("2", "ln -sf new/a.yaml conf/a.yaml"),
        ("?", "python tweak.py"),
        ("4", "python prepare.py"),
        ("?", "python prepare.py --out-dir conf"),
    ],
)
def test_a_configuration(expect, epochs, change):
    expect(f"epochs={epochs} batch=8", f"{change}\npython train.py --config conf/a.yaml -b 8\n", FILES)


def test_a_program_and_a_sourced_file(expect):
    files = {"train.py": "for epoch in range(5):\n    loss.backward()\n", "v.sh": "B=8\n"}
    script = ". v.sh\npython train.py --batch-size $B\n"
    expect("epochs=5 batch=8", f"{script}git pull\n", files)
    job = expect("epochs=? batch=?", f"git pull\n{script}")
    assert job.notes[0].startswith("job.sh:2: git pull may change ")


@pytest.mark.parametrize(
    ("trainings", "before", "pattern"),
    [
        ("2", "", "*/[a].yaml"),
        ("2", "P='*/a.yaml'", "$P"),
        ("2", "L=(*/a.yaml)", '"${L[@]}"'),
        ("?", "", "$(ls */a.yaml | sort)"),
        ("2", "echo 'epochs: 1' > conf/b.yaml", "conf/*.yaml"),
        ("?", "generate > conf/b.yaml", "conf/*"),
        ("?", "python make_configs.py conf", "conf/*.yaml"),
        ("?", "git pull", "conf/*"),
    ],
)
def test_a_loop_over_files(expect, trainings, before, pattern):
    script = f"{before}\nfor c in {pattern}; do python train.py --config $c; done\n"
    expect(f"trainings={trainings}", script, FILES)


def test_a_staged_copy_is_removed_and_edited_apart_from_its_source(expect):
    turn = "cp -r conf /local/c; python train.py --config /local/c/a.yaml; rm -r /local/c"
    expect("trainings=2 epochs=4", f"{turn}; {turn}\n", FILES)
    expect("epochs=?", "cp -r conf /local/c; sed -i s/4/5/ /local/c/a.yaml; python train.py -c conf/a.yaml\n")


def test_a_crowded_folder_is_staged_and_copied_back(expect):
    files = {"a.yaml": "epochs: 4", **{f"job-{number}.sh": "" for number in range(1500)}}
    script = """
        cp -r $SLURM_SUBMIT_DIR/* /local/job; cd /local/job
        python train.py --config a.yaml
        cp -r /local/job/* $SLURM_SUBMIT_DIR
    """
    assert not expect("trainings=1 epochs=4", script, files).notes
