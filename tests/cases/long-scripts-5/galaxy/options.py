import argparse


def get_parser():
    p = argparse.ArgumentParser()
    p.add_argument("-a", "--arch", default="resnext50_32x4d", help="torchvision architecture")
    p.add_argument("--model_name", default="run", help="name of the run, used for the output folder")
    p.add_argument("--global-batch-size", type=int, default=1024, help="over all GPUs")
    p.add_argument("--start-epoch", type=int, default=0)
    p.add_argument("--epochs", type=int, default=110)
    return p
