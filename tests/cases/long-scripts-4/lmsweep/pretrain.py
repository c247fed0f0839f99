import hydra
from lm.loop import fit


@hydra.main(config_path="conf", config_name="config", version_base=None)
def run(cfg):
    fit(cfg)


if __name__ == "__main__":
    run()
