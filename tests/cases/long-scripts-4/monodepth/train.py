import os
import torchvision
from options import Options
from trainer import DepthTrainer

opts = Options().parse()

if __name__ == "__main__":
    log_dir = os.path.join("tmp", opts.model_name)
    net = torchvision.models.get_model(opts.arch)
    DepthTrainer(net, opts, log_dir).train()
