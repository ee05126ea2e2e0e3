"""The complexity penalty in a plain PyTorch loop: only the two numbered lines are added."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from lcnn.torch import attach

torch.manual_seed(0)
digits = load_digits()
x_train, x_test, y_train, y_test = train_test_split(
    torch.tensor(digits.data / 16).float(), torch.tensor(digits.target), random_state=0
)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
criterion = nn.CrossEntropyLoss()

reg = attach(model, strength=0.03)  # 1
for _ in range(20):
    for batch_indices in torch.randperm(len(x_train)).split(64):
        loss = criterion(model(x_train[batch_indices]), y_train[batch_indices]) + reg.penalty()  # 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

with torch.no_grad():
    accuracy = (model(x_test).argmax(1) == y_test).float().mean()
print(f"{reg}, mean squared logit {reg.values['2']:.1f}")
print(f"Test accuracy: {accuracy:.1%}")
