import argparse
import horovod.torch as hvd
import torch
from labkit import Crystals, build

ap = argparse.ArgumentParser()
ap.add_argument("--model", default="schnet")
ap.add_argument("--batch-size", type=int, default=256)
ap.add_argument("--test-batch-size", type=int, default=1000)
ap.add_argument("--epochs", type=int, default=30)
args = ap.parse_args()
hvd.init()
data = Crystals()
sampler = torch.utils.data.DistributedSampler(data, num_replicas=hvd.size(), rank=hvd.rank())
loader = torch.utils.data.DataLoader(data, batch_size=args.batch_size, sampler=sampler)
net = build(args.model).cuda(hvd.local_rank())
opt = hvd.DistributedOptimizer(torch.optim.Adam(net.parameters()))
for _ in range(args.epochs):
    for graph in loader:
        opt.zero_grad()
        net.loss(graph).backward()
        opt.step()
