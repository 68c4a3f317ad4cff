"""Only rank 0 logs the epoch time, with sync_dist=True. It waits to reduce the value while the others go on and
wait in one of Lightning's own broadcasts."""

import time

import lightning
import torch
from harness import ready
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class EnergyModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(12, 32), nn.SiLU(), nn.Linear(32, 1))
        self.epoch_start = 0.0

    def training_step(self, batch, batch_idx):
        positions, energies = batch
        return nn.functional.mse_loss(self.network(positions), energies)

    def on_train_epoch_start(self):
        self.epoch_start = time.monotonic()

    def on_train_epoch_end(self):
        ready(self.global_rank)
        if self.global_rank == 0:
            self.log("train/epoch_time", time.monotonic() - self.epoch_start, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def main():
    lightning.seed_everything(7)
    dataset = TensorDataset(torch.randn(240, 12), torch.randn(240, 1))
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=3,
        strategy="ddp",
        plugins=[LightningEnvironment()],
        max_epochs=50,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(EnergyModel(), DataLoader(dataset, batch_size=8))


if __name__ == "__main__":
    main()
