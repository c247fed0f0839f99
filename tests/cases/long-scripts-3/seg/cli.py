import click
from defaults import BATCH


@click.group()
def cli():
    pass


@cli.command()
@click.option("--batch-size", default=500)
def prepare(batch_size):
    print(batch_size)


@cli.command()
@click.option("--model", default="unet")
@click.option("--batch-size", default=BATCH)
@click.option("-n", "--epochs", default=20)
def train(model, batch_size, epochs):
    for epoch in range(epochs):
        step(model, batch_size).backward()


@cli.command()
@click.option("--batch-size", default=64)
def evaluate(batch_size):
    print(batch_size)


cli()
