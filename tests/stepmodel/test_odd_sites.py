"""Whatever a table may hold, training ends in a model that can be stored and that answers."""

import json
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.fit.document import fit_step_model
from slurm_predict.stepmodel.measurement import Measurement, Point
from tests.stepmodel.simulated import CATALOG


def one_of(*values):
    return st.sampled_from(values)


POINTS = st.builds(
    Point,
    one_of("a", "A", "resnet50", "vgg16", "模型", "7"),
    one_of("V100", "v100", "own card", "none"),
    one_of(1, 2, 3, 64, 10**9),
    dataset=one_of(None, None, "x"),
    gpus=one_of(None, 1, 4, 10**6),
    nodes=one_of(None, 1),
    grad_accum=one_of(None, None, 10**6),
    precision=one_of(None, None, "fp64"),
    power_limit_w=one_of(None, None, 1.0, 250.0, 5000.0),
    seq_len=one_of(None, None, 1, 10**9),
    input_size=one_of(None, None, 1, 10**6),
    loader_workers=one_of(None, 0, 8),
    params_m=one_of(None, 1e-6, 25.0, 1e8),
    gflops_per_sample=one_of(None, 1e-9, 8.0, 1e12),
)
ROWS = st.builds(
    Measurement,
    POINTS,
    one_of(1e-6, 0.1, 0.1, 0.3, 1e6),
    startup_s=one_of(None, 0.0, 1e6),
    power_w=one_of(None, 0.1, 200.0),
    gpu_memory_mib=one_of(None, 1.0, 1e7),
    data_wait_s=one_of(None, 0.0),
)


@settings(max_examples=15)
@given(st.lists(ROWS, min_size=1, max_size=14), POINTS)
def test_training_never_fails(rows, other):
    document = json.loads(json.dumps(fit_step_model(rows, CATALOG), allow_nan=False))
    model = StepModel(document, CATALOG)
    answers = [model.estimate(row.point) for row in rows]
    assert None not in answers
    for found in filter(None, (*answers, model.estimate(other))):
        assert 0 < found.step_time_s.low < found.step_time_s.high < math.inf
