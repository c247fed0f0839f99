import argparse
import torch
import torchvision.models as models
parser = argparse.ArgumentParser()
parser.add_argument('data', nargs='?', default='imagenet')
parser.add_argument('-a', '--arch', default='resnet18')
parser.add_argument('-j', '--workers', default=4, type=int)
parser.add_argument('--epochs', default=90, type=int)
parser.add_argument('--start-epoch', default=0, type=int)
parser.add_argument('-b', '--batch-size', default=256, type=int, help='total over the GPUs of a node')
parser.add_argument('-e', '--evaluate', action='store_true')
parser.add_argument('--world-size', type=int)
parser.add_argument('--rank', type=int)
parser.add_argument('--dist-url')
parser.add_argument('--multiprocessing-distributed', action='store_true')
def worker(gpu, ngpus_per_node, args):
    model = models.__dict__[args.arch]()
    args.batch_size = int(args.batch_size / ngpus_per_node)
    loader = torch.utils.data.DataLoader(data(args), batch_size=args.batch_size)
    for epoch in range(args.start_epoch, args.epochs):
        for x, y in loader:
            loss(model(x), y).backward()
            optimizer.step()
if __name__ == '__main__':
    n = torch.cuda.device_count()
    torch.multiprocessing.spawn(worker, nprocs=n, args=(n, parser.parse_args()))
