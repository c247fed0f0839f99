import argparse
import lightning as L
from torch.utils.data import DataLoader
class Data(L.LightningDataModule):
    def __init__(self, size=48):
        self.size = size
    def train_dataloader(self):
        return DataLoader(self.a, batch_size=self.size)
    def val_dataloader(self):
        return DataLoader(self.b, batch_size=512)
def main():
    p = argparse.ArgumentParser()
    p.add_argument("--n", type=int, default=5)
    a = p.parse_args()
    trainer = L.Trainer(max_epochs=a.n, devices=2, precision="16-mixed", accumulate_grad_batches=3)
    trainer.fit(Net(), Data())
    trainer.test()
main()
