import tyro
from transformers import AutoModelForSeq2SeqLM
from loop import train
from options import TrainConfig

if __name__ == "__main__":
    cfg = tyro.cli(TrainConfig)
    model = AutoModelForSeq2SeqLM.from_pretrained(cfg.model_name)
    train(model, cfg)
