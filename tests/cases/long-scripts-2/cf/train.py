import argparse, yaml
from torch.utils.data import DataLoader
p = argparse.ArgumentParser()
p.add_argument("--config", default="cf/base.yaml")
cfg = yaml.safe_load(open(p.parse_args().config))
loader = DataLoader(train_set, batch_size=cfg["batch_size"], shuffle=True)
for epoch in range(cfg["epochs"]):
    train_one_epoch(build(cfg["model"]), loader)
