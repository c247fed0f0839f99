import argparse
import torch
import torchvision
from torch.utils.data import DataLoader
from defaults import NUM_EPOCHS, WARMUP_EPOCHS, WORKERS


def get_args():
    p = argparse.ArgumentParser(description="ImageNet baseline")
    p.add_argument("--data", required=True)
    p.add_argument("-a", "--arch", default="resnet18")
    opt = p.add_argument_group("optimisation")
    opt.add_argument("-b", "--batch-size", type=int, default=256)
    opt.add_argument("--epochs", type=int, default=NUM_EPOCHS)
    opt.add_argument("--warmup-epochs", type=int, default=WARMUP_EPOCHS)
    opt.add_argument("--lr", type=float, default=0.1)
    p.add_argument("--out", default="runs/tmp")
    return p.parse_args()


def main():
    args = get_args()
    net = torchvision.models.get_model(args.arch).cuda()
    data = torchvision.datasets.ImageFolder(args.data + "/train", torchvision.transforms.ToTensor())
    loader = DataLoader(data, batch_size=args.batch_size, shuffle=True, num_workers=WORKERS)
    opt = torch.optim.SGD(net.parameters(), args.lr, momentum=0.9)
    for epoch in range(args.epochs):
        for x, y in loader:
            opt.zero_grad()
            torch.nn.functional.cross_entropy(net(x.cuda()), y.cuda()).backward()
            opt.step()
        torch.save(net.state_dict(), f"{args.out}/best.pt")


if __name__ == "__main__":
    main()
