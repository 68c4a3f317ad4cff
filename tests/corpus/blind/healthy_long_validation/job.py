"""Lightning validates with a batch size of one, so the training step stands still for a long time. Every rank works
through its own share of the validation set."""

import time

import lightning
import torch
from harness import ready
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

DENOISING_STEPS = 10


class Policy(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(22, 64), nn.GELU(), nn.Linear(64, 6))

    def forward(self, observations, actions):
        time.sleep(0.03)  # Stands for the time of a large model.
        return self.network(torch.cat([observations, actions], dim=1))

    def training_step(self, batch, batch_idx):
        observations, actions = batch
        noise = torch.randn_like(actions)
        return nn.functional.mse_loss(self(observations, noise), actions - noise)

    def on_validation_start(self):
        ready(self.global_rank)

    def validation_step(self, batch, batch_idx):
        observations, actions = batch
        predicted = torch.randn_like(actions)
        for _ in range(DENOISING_STEPS):
            predicted = predicted + self(observations, predicted) / DENOISING_STEPS
        self.log("val/error", nn.functional.mse_loss(predicted, actions), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def episodes(size):
    return TensorDataset(torch.randn(size, 16), torch.randn(size, 6))


def main():
    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=4,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
    )
    trainer.fit(Policy(), DataLoader(episodes(320), batch_size=8), DataLoader(episodes(20_000), batch_size=1))


if __name__ == "__main__":
    main()
