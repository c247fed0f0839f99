import argparse
import torch

p = argparse.ArgumentParser()
p.add_argument("--arch", default="resnet18")
p.add_argument("--batch-size", type=int, default=128)
p.add_argument("--epochs", type=int, default=90)
p.set_defaults(epochs=20, arch="resnet50")
args = p.parse_args()
world_size = torch.distributed.get_world_size()
loader = torch.utils.data.DataLoader(train_set, batch_size=args.batch_size // world_size, shuffle=True)
for epoch in range(args.epochs):
    train(loader)
