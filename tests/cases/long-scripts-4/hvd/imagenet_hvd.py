import argparse
import horovod.torch as hvd
import torch
from torchvision import datasets, models, transforms

parser = argparse.ArgumentParser()
parser.add_argument('--train-dir')
parser.add_argument('--model', default='resnet50')
parser.add_argument('--fp16-allreduce', action='store_true')
parser.add_argument('--batch-size', type=int, default=32, help='per worker')
parser.add_argument('--val-batch-size', type=int, default=32)
parser.add_argument('--epochs', type=int, default=55)
args = parser.parse_args()

hvd.init()
torch.cuda.set_device(hvd.local_rank())
data = datasets.ImageFolder(args.train_dir, transforms.ToTensor())
sampler = torch.utils.data.DistributedSampler(data, hvd.size(), hvd.rank())
loader = torch.utils.data.DataLoader(data, batch_size=args.batch_size, sampler=sampler)
model = getattr(models, args.model)().cuda()
wire = hvd.Compression.fp16 if args.fp16_allreduce else hvd.Compression.none
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1), compression=wire)
for epoch in range(args.epochs):
    for x, y in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x.cuda()), y.cuda()).backward()
        optimizer.step()
