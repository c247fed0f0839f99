import argparse
import torch
from labkit import Parcels, build


def options():
    cli = argparse.ArgumentParser()
    data = cli.add_argument_group("data")
    data.add_argument("--bands", default="all")
    data.add_argument("--batch-size", default=8, type=int)
    optim = cli.add_argument_group("optimisation")
    optim.add_argument("--model")
    optim.add_argument("--epochs", default=100, type=int, help="default 100")
    optim.add_argument("--seed", default=0, type=int)
    cli.set_defaults(epochs=35)
    return cli.parse_args()


o = options()
net = build(o.model)
sgd = torch.optim.SGD(net.parameters(), 0.02)
for e in range(o.epochs):
    for x, y in torch.utils.data.DataLoader(Parcels(o.bands), batch_size=o.batch_size):
        sgd.zero_grad()
        net.loss(x, y).backward()
        sgd.step()
