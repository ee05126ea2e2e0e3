"""`attach`, which creates the regularizer for a module or for a transformers `Trainer`."""

import sys
from typing import Any

from torch import nn

from lcnn.torch.penalty.layers import Layers, Strength
from lcnn.torch.penalty.regularizer import Regularizer


def attach(module: Any, strength: Strength, layers: Layers | None = None) -> Regularizer:
    """Record a model's pre-activations, so that their penalty can be added to the loss.

    The penalty of a layer with output z is (λ/2) · mean over samples of ‖z‖². The model's
    structure, outputs and `state_dict` do not change.

    Parameters
    ----------
    module : torch.nn.Module or transformers.Trainer
        The model to penalize. A `Trainer` adds the penalty to its loss automatically.
    strength : float or dict of str to float
        λ, or a λ for each layer name or pattern.
    layers : {"last", "all"}, str or list of str, optional
        "last", the default, selects the dense layer that produces the output (the paper's LC-L).
        "all" selects every dense layer (LC-A). Any other value is a name from `named_modules()`,
        or a pattern such as `"encoder.*"`, which matches only dense layers. Must be None if
        `strength` is a dictionary.

    Returns
    -------
    Regularizer
        The handle that computes the penalty and removes the hooks.

    Raises
    ------
    TypeError
        If `module`, `strength` or an element of `layers` has the wrong type.
    ValueError
        If a strength is negative or not finite, or a name or pattern matches no layer.

    Examples
    --------
    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    >>> reg = attach(model, strength=0.01)
    >>> loss = model(torch.ones(5, 4)).logsumexp(1).mean() + reg.penalty()
    >>> reg
    Regularizer({'2': 0.01})
    """
    # transformers is optional and slow to import. If a Trainer exists, it is already imported.
    if "transformers.trainer" in sys.modules and not isinstance(module, nn.Module):
        from transformers import Trainer

        from lcnn.torch.penalty.transformers import TrainerRegularizer

        if isinstance(module, Trainer):
            return TrainerRegularizer(module, strength, layers)
    return Regularizer(module, strength, layers)
