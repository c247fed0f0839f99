import click
from .engine import fit

BACKBONE = "facebook/wav2vec2-base"


@click.command()
@click.option("--data", type=click.Path(), required=True)
@click.option("--model", default=BACKBONE, show_default=True)
@click.option("-b", "--batch-size", default=10, type=int)
@click.option("-e", "--epochs", default=20, type=int)
@click.option("--freeze-epochs", default=2)
@click.option("--grad-accum", default=1)
@click.option("--precision", type=click.Choice(["fp32", "fp16", "bf16"]), default="fp16")
def main(data, model, batch_size, epochs, freeze_epochs, grad_accum, precision):
    fit(data, model, batch_size, epochs, freeze_epochs, grad_accum, precision)


if __name__ == "__main__":
    main()
