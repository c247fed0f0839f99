"""A small trained site, requests as the plugin makes them, and a running service."""

import os
import pwd
import re
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from slurm_predict.learn.train_all import train_steps
from slurm_predict.limit.service_files import load_status
from slurm_predict.predict.question import Site
from slurm_predict.records.cluster import Cluster, NodeType, Partition
from slurm_predict.resources import shipped
from slurm_predict.service import protocol
from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.stepmodel.measurement_files import add_measurements
from tests.support.cluster import wait_for
from tests.support.sandbox import ORDINARY_USER, others_can_run_spredict

ME = pwd.getpwuid(os.getuid()).pw_name
READER = ORDINARY_USER if os.getuid() == 0 and others_can_run_spredict() else ME
NOW = 1_800_000_000.0
CLUSTER = Cluster(
    (
        NodeType("cpu", cpus=32, memory_mib=128000, partitions=("all",), nodes=("cpu1",)),
        NodeType("v100", "v100", 2, 32, 192000, partitions=("all", "gpu", "short"), nodes=("v100-1",)),
    ),
    (
        Partition("all", 3600, 2 * 86400, True),
        Partition("gpu", 4 * 3600, 86400),
        Partition("short", None, 1800),
    ),
    name="test",
)


def open_site(folder):
    return Site.open({"SPREDICT_SITE": str(folder), "HOME": str(folder)}, personal=False)


def train(folder, slowness=1.0):
    """Made-up measurements: at batch size 64 a step takes 0.1 s."""
    site = open_site(folder)
    rows = [
        Measurement(
            Point("resnet50", "v100", batch, gpus=1), slowness * batch / 640, startup_s=1, power_w=250
        )
        for batch in (8, 16, 24, 32, 48, 64, 96, 128)
    ]
    add_measurements(site.places, rows)
    train_steps(site.places, site.catalog)


def script(steps=100, *lines):
    """Predicted at a tenth of a second for each step."""
    command = f"python train.py --model resnet50 --batch-size 64 --max-steps {steps}"
    return "\n".join(["#!/bin/bash", *lines, command, ""])


def request(text=None, **changes):
    """What the plugin sends for one V100 in the default partition. `None` removes a field."""
    fields = {
        "script": script() if text is None else text,
        "work_dir": "/home/ada",
        "name": "train.sh",
        "argv.0": "/home/ada/train.sh",
        "user_id": "1000",
        "user_name": "ada",
        "default_account": "lab",
        "tres_per_node": "gres:gpu:v100:1",
        "wait_ms": "60000",
    }
    for partition in CLUSTER.partitions:
        if partition.name in changes.get("partition", "all").split(","):
            fields[f"max_time.{partition.name}"] = str(partition.max_time_s // 60)
            fields[f"default_time.{partition.name}"] = partition.default_time_s and str(
                partition.default_time_s // 60
            )
    return {name: str(value) for name, value in (fields | changes).items() if value is not None}


def plugin_text(socket_path, **constants):
    text = shipped("plugins", "job_submit.lua").read_text()
    for name, value in {"SOCKET": f'"{socket_path}"', **constants}.items():
        text, count = re.subn(rf"^local {name} = .*$", f"local {name} = {value}", text, flags=re.MULTILINE)
        assert count == 1
    return text


@contextmanager
def impostor(path, reply):
    """Stands for the service, and yields the requests. `reply` is bytes, an answer, a function or None."""
    requests, held = [], []

    def serve():
        with suppress(OSError):
            while True:
                held.append(connection := door.accept()[0])
                with suppress(OSError, ValueError):
                    requests.append(protocol.receive(connection))
                    if isinstance(reply, bytes):
                        connection.sendall(reply)
                    elif callable(reply):
                        connection.sendall(protocol.message(reply(requests[-1]).fields()))
                    elif reply:
                        connection.sendall(protocol.message(reply.fields()))
                if reply is not None:
                    connection.close()

    with socket.socket(socket.AF_UNIX) as door:
        door.bind(str(path))
        door.listen()
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield requests
        finally:
            door.shutdown(socket.SHUT_RDWR)
            thread.join()
            for connection in held:
                connection.close()
            path.unlink()


def write_settings(box, socket_path, top="", **service):
    service = {"socket": str(socket_path), "reader_user": READER, "poll_s": 0.5} | service
    lines = [f"{k} = {str(v).lower() if isinstance(v, bool) else repr(v)}" for k, v in service.items()]
    fresh = box.write(box.site / "site.new", "\n".join([top, "[service]", *lines, ""]))
    fresh.replace(box.site / "site.toml")


class Service:
    def __init__(self, box):
        self.places = open_site(box.site).places
        self.log = box.root / "service.log"
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(["spredict", "serve"], env=box.env, stderr=log)

    def status(self):
        assert self.process.poll() is None, self.log.read_text()
        return load_status(self.places)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(180)


@contextmanager
def running_service(box, guard_fault=""):
    (box.site / "service" / "status.json").unlink(missing_ok=True)
    service = Service(box)

    def ready():
        status = service.status()
        return (
            status
            and status.answering
            and (guard_fault in status.guard_fault if guard_fault else not status.guard_fault)
        )

    try:
        wait_for(ready, "the service")
        yield service
    finally:
        service.stop(signal.SIGKILL)
        print(service.log.read_text())
