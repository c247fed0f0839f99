import argparse
from mmengine.config import Config, DictAction
from mmengine.runner import Runner

parser = argparse.ArgumentParser(description='Train a segmentor')
parser.add_argument('config')
parser.add_argument('--work-dir')
parser.add_argument('--cfg-options', nargs='+', action=DictAction)
parser.add_argument('--launcher', default='none')
parser.add_argument('--local_rank', '--local-rank', type=int, default=0)
args = parser.parse_args()
cfg = Config.fromfile(args.config)
cfg.launcher, cfg.work_dir = args.launcher, args.work_dir
if args.cfg_options:
    cfg.merge_from_dict(args.cfg_options)
Runner.from_cfg(cfg).train()
