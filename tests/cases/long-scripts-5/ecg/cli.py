import click
import defaults
import torch
from defaults import TOTAL_EPOCHS
from labkit import Records, build, score


@click.group()
def cli():
    pass


@cli.command()
@click.option("--checkpoint")
@click.option("--batch-size", default=1024)
def evaluate(checkpoint, batch_size):
    print(score(checkpoint, batch_size))


@cli.command()
@click.option("--model", default=defaults.ARCHITECTURE, show_default=True)
@click.option("-b", "--batch-size", default=64)
@click.option("--epochs", default=TOTAL_EPOCHS)
@click.option("--grad-accum", default=2)
@click.option("--leads", default=1)
def train(model, batch_size, epochs, grad_accum, leads):
    net = build(model, leads)
    opt = torch.optim.Adam(net.parameters())
    for _ in range(epochs):
        for i, (x, y) in enumerate(torch.utils.data.DataLoader(Records(), batch_size=batch_size), 1):
            net.loss(x, y).backward()
            if i % grad_accum == 0:
                opt.step()
                opt.zero_grad()


if __name__ == "__main__":
    cli()
