"""What may come from a command is unknown, even where its output could be worked out from a file."""

import pytest

FILES = {"p.txt": "16\n32\n", "one.txt": "8\n", "p.json": '{"batch": 64}'}


@pytest.mark.parametrize(
    "assignment",
    [
        "B=$(sed -n 2p p.txt)",
        "B=$(awk 'NR==1 {print $1}' p.txt)",
        "B=$(head -1 p.txt)",
        "B=$(cat one.txt)",
        "B=$(<one.txt)",
        "B=$(jq .batch p.json)",
        "B=$(wc -l <p.txt)",
        "B=$(echo 4,8 | cut -d, -f2)",
        "B=$(echo 4*8 | bc)",
        "read B <one.txt",
    ],
)
def test_the_value_is_unknown_and_spoils_no_other(expect, assignment):
    expect("batch=? epochs=9", f"B=2\n{assignment}\npython train.py --epochs 9 --batch-size $B\n", FILES)
