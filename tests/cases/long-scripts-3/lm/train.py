import tyro
from .config import Config

cfg = tyro.cli(Config)
for step in range(cfg.max_steps):
    loss(cfg).backward()
