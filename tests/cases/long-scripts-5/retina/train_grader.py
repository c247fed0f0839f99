import argparse
import torch
from torch.utils.data import DataLoader, DistributedSampler
from labkit import Fundus, build

p = argparse.ArgumentParser()
p.add_argument("--cohort")
p.add_argument("--run-name")
p.add_argument("--arch", default="resnet18")
for flag, default in (("--val_batch_size", 64), ("--freeze_epochs", 0)):
    p.add_argument(flag, type=int, default=default)
p.add_argument("--batch_size", type=int, default=16, help="for each process")
p.add_argument("--num_epochs", type=int, default=10)
args = p.parse_args()
torch.distributed.init_process_group("nccl")
data = Fundus(args.cohort)
loader = DataLoader(data, batch_size=args.batch_size, sampler=DistributedSampler(data))
net = torch.nn.parallel.DistributedDataParallel(build(args.arch).cuda())
opt = torch.optim.SGD(net.parameters(), 0.01)
for epoch in range(args.num_epochs):
    for x, y in loader:
        opt.zero_grad()
        torch.nn.functional.cross_entropy(net(x.cuda()), y.cuda()).backward()
        opt.step()
