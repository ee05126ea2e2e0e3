"""Removing hidden units whose weights the L2 penalty drove to 0: a fifth, in a large search."""

from dataclasses import replace

import numpy as np

from lcnn.engine.network import ACTIVATIONS, Network

# A unit is dead if inputs of magnitude 1 change the next layer by less than this through it.
MIN_UNIT_GAIN = 1e-6


def remove_dead_units(network: Network) -> Network:
    """Return a network that computes the same function of scaled inputs without its dead units.

    A dead unit's constant output is added to the next layer's biases. Each layer keeps a unit.
    """
    weights, biases = list(network.weights), list(network.biases)
    for layer_index in range(len(weights) - 1):
        incoming, outgoing = weights[layer_index], weights[layer_index + 1]
        gains = np.abs(incoming).sum(axis=0) * np.abs(outgoing).sum(axis=1)
        is_live = gains >= min(MIN_UNIT_GAIN, gains.max())
        dead_outputs = ACTIVATIONS[network.activation](biases[layer_index][None, ~is_live])[0]
        weights[layer_index] = incoming.compress(is_live, axis=1)
        biases[layer_index] = biases[layer_index][is_live]
        weights[layer_index + 1] = outgoing[is_live]
        biases[layer_index + 1] = biases[layer_index + 1] + dead_outputs @ outgoing[~is_live]
    return replace(network, weights=weights, biases=biases)
