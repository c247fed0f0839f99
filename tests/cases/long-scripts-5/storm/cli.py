from hail import HailModel
from lightning.pytorch.cli import LightningCLI

if __name__ == "__main__":
    LightningCLI(HailModel, save_config_callback=None)
