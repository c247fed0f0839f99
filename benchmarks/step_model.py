"""Time to train the step model, and to load it and answer once in a new process.

usage: python benchmarks/step_model.py TABLE.csv...

The larger site has every workload ten times, under other names. It is made by copying the fitted
sections, since only the reading of it is timed.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.learn.train_all import train_steps
from slurm_predict.site.places import locate
from slurm_predict.stepmodel import model_files
from slurm_predict.stepmodel.measurement_files import add_measurements
from slurm_predict.stepmodel.measurement_table import read_measurements

ASK = """
import sys, time
from slurm_predict.predict.question import Site
from slurm_predict.stepmodel.measurement import Point
site, point = Site.open({"SPREDICT_SITE": sys.argv[1]}), Point(sys.argv[2], sys.argv[3], 100)
site.catalog.workload_key(point.workload)
start = time.process_time()
assert site.step_model.estimate(point)
print(time.process_time() - start)
"""


def report(label, places, point):
    command = [sys.executable, "-c", ASK, places.site, point.workload, point.gpu]
    cpu_s = median(float(subprocess.check_output(command)) for _ in range(7))
    size_mb = model_files.step_model_files(places)[-1].stat().st_size / 1e6
    print(f"{label}: {size_mb:.1f} MB; loading it and answering takes {cpu_s * 1000:.1f} ms of CPU")


def main(tables):
    rows = [row for table in tables for row in read_measurements(Path(table))[0]]
    names = [row.point.workload for row in rows]
    point = rows[names.index(max(set(names), key=names.count))].point
    with tempfile.TemporaryDirectory() as folder:
        places, _ = locate({"SPREDICT_SITE": folder}, personal=False)
        add_measurements(places, rows)
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        train_steps(places, Catalog())
        wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
        print(f"training on {len(rows)} rows takes {wall_s:.1f} s, {cpu_s:.1f} s of CPU")
        print(f"asking about the workload with the most rows: {point.workload} on {point.gpu}")
        report("the model", places, point)
        sections = dict(model_files.load_step_model(places))
        copies = {
            f"{name}{n}": own for name, own in sections.items() if " workload " in name for n in range(9)
        }
        model_files.publish_step_model(places, model_files.new_model_name(places, 0), copies | sections)
        report("ten times the workloads", places, point)


if __name__ == "__main__":
    main(sys.argv[1:])
