from argparse import ArgumentParser
import pytorch_lightning as pl
from torch.utils.data import DataLoader
from parts import SimCLR, views


def cli():
    ap = ArgumentParser()
    ap.add_argument("--root")
    ap.add_argument("--backbone", default="resnet18")
    ap.add_argument("--batch_size", type=int, default=200)
    ap.add_argument("--max_epochs", type=int, default=100)
    a = ap.parse_args()
    val_loader = DataLoader(views(a.root, "val"), batch_size=512)
    train_loader = DataLoader(views(a.root, "train"), batch_size=a.batch_size, shuffle=True)
    trainer = pl.Trainer(max_epochs=a.max_epochs, devices=2, strategy="ddp",
                         precision="16-mixed", accumulate_grad_batches=2)
    trainer.fit(SimCLR(a.backbone), train_loader, val_loader)


if __name__ == "__main__":
    cli()
