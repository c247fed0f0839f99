import os
import torch
import torch.distributed as dist
import torchvision
from labkit import Galaxies
from options import get_parser

args = get_parser().parse_args()
dist.init_process_group("nccl")
out = os.path.join("runs", args.model_name)
net = torch.nn.parallel.DistributedDataParallel(torchvision.models.get_model(args.arch).cuda())
data = Galaxies()
loader = torch.utils.data.DataLoader(
    data, batch_size=args.global_batch_size // dist.get_world_size(), sampler=torch.utils.data.DistributedSampler(data)
)
opt = torch.optim.SGD(net.parameters(), 0.1)
for epoch in range(args.start_epoch, args.epochs):
    for x, y in loader:
        opt.zero_grad()
        torch.nn.functional.cross_entropy(net(x.cuda()), y.cuda()).backward()
        opt.step()
torch.save(net.state_dict(), out + ".pt")
