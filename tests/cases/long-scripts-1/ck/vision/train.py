import click
from . import defaults
from .defaults import EPOCHS
@click.command()
@click.option("--backbone", default=defaults.BACKBONE)
@click.option("--bs", "batch_size", default=defaults.BATCH)
@click.option("--epochs", default=EPOCHS, show_default=True)
def main(backbone, batch_size, epochs):
    fit(backbone, batch_size, epochs)
main()
