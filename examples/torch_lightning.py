"""The complexity penalty in Lightning: one callback, and no change to the module."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from lcnn.torch.lightning import LCNNCallback


class DigitClassifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))

    def training_step(self, batch):
        x, y = batch
        return nn.functional.cross_entropy(self.network(x), y)

    def test_step(self, batch):
        x, y = batch
        self.log("accuracy", (self.network(x).argmax(1) == y).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


torch.manual_seed(0)
digits = load_digits()
dataset = TensorDataset(torch.tensor(digits.data / 16).float(), torch.tensor(digits.target))
train_set, test_set = random_split(dataset, [0.75, 0.25])

trainer = lightning.Trainer(
    callbacks=[LCNNCallback(strength=0.03)],
    max_epochs=10,
    accumulate_grad_batches=2,
    devices=1,
    logger=False,
    enable_checkpointing=False,
)
model = DigitClassifier()
trainer.fit(model, DataLoader(train_set, batch_size=32, shuffle=True))
(metrics,) = trainer.test(model, DataLoader(test_set, batch_size=512), verbose=False)
print(f"Test accuracy: {metrics['accuracy']:.1%}")
