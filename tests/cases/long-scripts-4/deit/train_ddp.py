import argparse
import timm
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler
from engine import imagenet, train_one_epoch

p = argparse.ArgumentParser()
p.add_argument("--model", default="deit_tiny_patch16_224")
p.add_argument("--global-batch-size", type=int, default=256)
p.add_argument("--epochs", type=int, default=300)
args = p.parse_args()
dist.init_process_group("nccl")
data = imagenet("train")
loader = DataLoader(data, batch_size=args.global_batch_size // dist.get_world_size(), sampler=DistributedSampler(data))
model = timm.create_model(args.model)
for epoch in range(args.epochs):
    train_one_epoch(model, loader, epoch)
