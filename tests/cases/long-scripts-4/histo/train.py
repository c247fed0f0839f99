import argparse
from pathlib import Path
import yaml
from engine import fit


def merge(parent, child):
    for key, value in child.items():
        parent[key] = merge(parent.get(key, {}), value) if isinstance(value, dict) else value
    return parent


def load(path):
    cfg = yaml.safe_load(path.read_text())
    base = cfg.pop("_base_", None)
    return merge(load(path.parent / base), cfg) if base else cfg


if __name__ == "__main__":
    ap = argparse.ArgumentParser()
    ap.add_argument("--config", type=Path, required=True)
    ap.add_argument("--tag", default="")
    ap.add_argument("--data")
    args = ap.parse_args()
    fit(load(args.config), args.data, args.tag)
