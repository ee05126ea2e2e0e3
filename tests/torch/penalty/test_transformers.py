"""One SGD step of a transformers `Trainer`, compared with the step on an explicit objective."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from lcnn.torch import attach
from tests.torch.penalty.trainers import (
    STRENGTH,
    compute_penalty_term,
    make_llama,
    make_padded_batch,
    make_trainer,
    simulate_sgd_step,
)


def assert_trainer_adds_penalty(compute_penalty, model, batch, layers, output_directory, **options):
    """Assert that the penalty changes one step by minus its gradient, for any loss scaling."""
    baseline_model, penalized_model = copy.deepcopy(model), copy.deepcopy(model)
    make_trainer(baseline_model, batch, output_directory, **options).train()
    trainer = make_trainer(penalized_model, batch, output_directory, **options)
    regularizer = attach(trainer, STRENGTH, layers)
    trainer.train()
    initial_state, penalty_state = model.state_dict(), simulate_sgd_step(model, compute_penalty)
    expected = {
        name: weight + penalty_state[name] - initial_state[name]
        for name, weight in baseline_model.state_dict().items()
    }
    assert_close(penalized_model.state_dict(), expected, atol=1e-5, rtol=1e-4)
    evaluation_loss = trainer.evaluate()["eval_loss"]
    regularizer.remove()
    assert "compute_loss" not in vars(trainer)
    assert trainer.evaluate()["eval_loss"] == evaluation_loss


def collect_dense_outputs(model, batch):
    """Return every dense layer's output, collected independently of the regularizer's hooks."""
    outputs = []
    dense_types = (nn.Linear, transformers.pytorch_utils.Conv1D)
    for layer in model.modules():
        if isinstance(layer, dense_types):
            layer.register_forward_hook(lambda _, __, z: outputs.append(z))
    model(**batch)
    return outputs


def compute_summed_loss(outputs, labels, num_items_in_batch):
    logits, targets = outputs.logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
    return functional.cross_entropy(logits, targets, reduction="sum") / num_items_in_batch


@pytest.mark.parametrize(
    ("layers", "options"),
    [
        ("last", {}),
        ("all", {"gradient_checkpointing": True}),
        ("last", {"label_smoothing_factor": 0.1}),
        ("last", {"loss_function": compute_summed_loss}),
    ],
)
def test_causal_model_penalizes_positions_that_predict_labels(layers, options, tmp_path):
    model, batch = make_llama(), make_padded_batch()

    def compute_penalty(model):
        outputs = collect_dense_outputs(model, batch)[-1 if layers == "last" else 0 :]
        return sum(compute_penalty_term(z[:, :-1][batch["labels"][:, 1:] != -100]) for z in outputs)

    assert_trainer_adds_penalty(compute_penalty, model, batch, layers, tmp_path, **options)


def test_all_includes_gpt2_dense_layers():
    config = transformers.GPT2Config(vocab_size=11, n_embd=8, n_layer=1, n_head=2, n_positions=6)
    model, batch = transformers.GPT2LMHeadModel(config).eval(), make_padded_batch()
    is_real = batch["attention_mask"].bool()

    def compute_penalty(model):
        return sum(compute_penalty_term(z[is_real]) for z in collect_dense_outputs(model, batch))

    expected = simulate_sgd_step(model, compute_penalty)
    regularizer = attach(model, STRENGTH, "all")
    model(**batch)
    regularizer.penalty(batch["attention_mask"]).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert_close(model.state_dict(), expected)
    assert len(regularizer.strengths) == 5


@pytest.mark.parametrize("layers", ["last", "all"])
def test_sequence_classifier_ignores_padding(layers, tmp_path):
    config = transformers.BertConfig(
        vocab_size=11,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        initializer_range=0.3,
    )
    model = transformers.BertForSequenceClassification(config)
    batch = make_padded_batch([4] * 8) | {"labels": torch.randint(2, (8,))}

    def compute_penalty(model):
        outputs = collect_dense_outputs(model, batch)[-1 if layers == "last" else 0 :]
        return sum(compute_penalty_term(z[:, :4] if z.ndim == 3 else z) for z in outputs)

    assert_trainer_adds_penalty(compute_penalty, model, batch, layers, tmp_path)


def test_encoder_decoder_supports_only_last_layer(tmp_path):
    config = transformers.T5Config(
        vocab_size=11, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, dropout_rate=0
    )
    config.decoder_start_token_id = 0
    model = transformers.T5ForConditionalGeneration(config)
    batch = make_padded_batch() | {
        "labels": make_padded_batch([3] * 8)["labels"][:, :5].contiguous()
    }
    with pytest.raises(ValueError, match="only the last layer"):
        attach(make_trainer(model, batch, tmp_path), STRENGTH, "all")

    def compute_penalty(model):
        return compute_penalty_term(model(**batch).logits[:, :3])

    assert_trainer_adds_penalty(compute_penalty, model, batch, "last", tmp_path)
