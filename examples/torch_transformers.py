"""The complexity penalty in a transformers `Trainer`: one call.

A small BERT, built locally to avoid a download, learns whether a sequence contains the token 1.
"""

import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

from lcnn.torch import attach


def make_example():
    tokens = torch.randint(1, 12, (12,))
    is_real = torch.arange(12) < torch.randint(4, 13, ())
    tokens *= is_real
    return {"input_ids": tokens, "attention_mask": is_real.long(), "labels": int(1 in tokens)}


torch.manual_seed(0)
examples = [make_example() for _ in range(1200)]
config = BertConfig(
    vocab_size=12, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
)

with tempfile.TemporaryDirectory() as output_directory:
    arguments = TrainingArguments(
        output_directory,
        learning_rate=3e-3,
        num_train_epochs=3,
        per_device_train_batch_size=16,
        gradient_accumulation_steps=2,
        save_strategy="no",
        report_to="none",
    )
    trainer = Trainer(
        BertForSequenceClassification(config), arguments, train_dataset=examples[200:]
    )
    attach(trainer, strength=0.03)
    trainer.train()
    result = trainer.predict(examples[:200])
print(f"Test accuracy: {(result.predictions.argmax(1) == result.label_ids).mean():.1%}")
