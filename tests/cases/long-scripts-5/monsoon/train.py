import argparse
import tomllib
from labkit import build, fit

p = argparse.ArgumentParser()
p.add_argument("--config", required=True)
p.add_argument("--epochs", type=int, default=None)
args = p.parse_args()
with open(args.config, "rb") as f:
    cfg = tomllib.load(f)
if args.epochs is not None:
    cfg["training"]["epochs"] = args.epochs
fit(build(cfg["model"]["name"]), **cfg["training"])
