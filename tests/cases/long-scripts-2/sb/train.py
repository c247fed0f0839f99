import argparse
from accelerate import Accelerator
from torch.utils.data import DataLoader
p = argparse.ArgumentParser()
p.add_argument("--batch_size", type=int, default=8)
p.add_argument("--epochs", type=int, default=12)
args = p.parse_args()
accelerator = Accelerator(split_batches=True)
train_loader = DataLoader(data, batch_size=args.batch_size, shuffle=True)
for epoch in range(args.epochs):
    for batch in train_loader:
        accelerator.backward(model(batch))
