import pytest
import torch
from PIL import Image

from slurm_predict.workloads import inputs
from slurm_predict.workloads.table import WORKLOADS

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def few_files(monkeypatch):
    monkeypatch.setattr(inputs, "FILES", 4)


def test_pictures_are_like_those_of_imagenet_and_written_once(tmp_path):
    paths = inputs.write_files(tmp_path / "new folder", WORKLOADS["resnet50"], 224)
    with Image.open(paths[0]) as picture:
        assert (picture.format, picture.size) == ("JPEG", (500, 375))
    assert 60_000 < paths[0].stat().st_size < 160_000
    inodes = [path.stat().st_ino for path in paths]
    inputs.write_files(tmp_path / "new folder", WORKLOADS["resnet50"], 224)
    assert [path.stat().st_ino for path in paths] == inodes
    assert sorted(paths[0].parent.iterdir()) == paths


@pytest.mark.parametrize(
    ("name", "workers", "shape"), [("resnet18", 1, (3, 3, 16, 16)), ("lstm", 0, (3, 16))]
)
def test_files_give_batches_like_the_made_up_ones(tmp_path, name, workers, shape):
    workload = WORKLOADS[name]
    read = next(inputs.from_files(inputs.write_files(tmp_path, workload, 16), workload, 16, 3, workers, CPU))
    made = next(inputs.made_up(workload, 16, 3, CPU))
    assert read[0].shape == shape
    assert [(part.shape, part.dtype) for part in read] == [(part.shape, part.dtype) for part in made]


def test_every_batch_is_read_from_the_files(tmp_path):
    paths = inputs.write_files(tmp_path, WORKLOADS["lstm"], 8)
    batches = inputs.from_files(paths, WORKLOADS["lstm"], 8, 64, 0, CPU)
    next(batches)
    for path in paths:
        path.unlink()
    with pytest.raises(FileNotFoundError):
        next(batches)


def test_bert_is_scored_on_some_tokens_of_every_sample():
    torch.manual_seed(0)
    _, labels = next(inputs.made_up(WORKLOADS["bert-base-uncased"], 500, 8, CPU))
    scored = labels != inputs.IGNORED
    assert scored.any(dim=1).all()
    assert scored.float().mean() == pytest.approx(0.15, abs=0.03)
