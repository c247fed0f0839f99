import argparse
from mmengine.config import Config
from labkit import build, fit

parser = argparse.ArgumentParser()
parser.add_argument("--config")
cfg = Config.fromfile(parser.parse_args().config)
fit(build(cfg.model.name), **cfg.train)
