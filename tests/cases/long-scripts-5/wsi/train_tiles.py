import argparse

import torch
from torch.utils.data import DataLoader

from labkit import Data, build


def main():
    p = argparse.ArgumentParser(allow_abbrev=False)
    p.add_argument("--backbone", required=True)
    p.add_argument("--batch_size", type=int, default=10)
    p.add_argument("--epochs", type=int, default=1)
    a, extra = p.parse_known_args()
    model = build(a.backbone).cuda()
    loader = DataLoader(Data(), batch_size=a.batch_size, shuffle=True)
    opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for epoch in range(a.epochs):
        for x, y in loader:
            opt.zero_grad()
            model.loss(x.cuda(), y.cuda()).backward()
            opt.step()


if __name__ == "__main__":
    main()
