import hydra
import pytorch_lightning as pl
from labkit import SpeakerTask, Voices


@hydra.main(config_path="configs", config_name="base", version_base=None)
def run(cfg):
    pl.Trainer(**cfg.trainer).fit(SpeakerTask(cfg.model, cfg.optim), Voices(**cfg.data))


run()
