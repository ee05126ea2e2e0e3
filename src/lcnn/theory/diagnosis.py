"""The result of `lcnn.diagnose`: a network's layer statistics and bounds, and their explanation."""

import textwrap
from dataclasses import dataclass
from typing import Any

from lcnn.theory.bounds import Bounds
from lcnn.theory.layer_statistics import LayerStatistics


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Last-layer diagnostics of one network. None of them is a guarantee: see `lcnn.certify`.

    Attributes
    ----------
    subject : str
        A description of the diagnosed network.
    n_rows : int
        The number of rows that it was evaluated on.
    layers : list of LayerStatistics
        The dense layers in execution order, ending with the last layer.
    outputs : dict of Bounds
        Keyed by the classes that an output separates: (a, b), or (a, None) for a against the
        rest. The output with the smallest margin comes first.
    seen_fraction : float or None
        The estimated fraction of the rows that were training rows, or None if the model has no
        record of its training rows.
    """

    subject: str
    n_rows: int
    layers: list[LayerStatistics]
    outputs: dict[tuple[Any, Any], Bounds]
    seen_fraction: float | None = None

    @property
    def bounds(self) -> Bounds:
        """The bounds of the output with the smallest margin, the only output of two classes."""
        return next(iter(self.outputs.values()))

    @property
    def mean_squared_logit(self) -> float:
        """The last layer's mean ‖z‖²."""
        return self.layers[-1].mean_square

    @property
    def idle_share(self) -> float:
        """The fraction of hidden neurons whose range is at most 1% of their layer's largest."""
        n_neurons = sum(layer.n_neurons for layer in self.layers)
        return sum(layer.n_idle for layer in self.layers) / max(1, n_neurons)

    @property
    def near_zero_share(self) -> float:
        """The fraction of weights whose magnitude is at most 1% of their layer's largest."""
        n_weights = sum(layer.n_weights for layer in self.layers)
        return sum(layer.n_near_zero for layer in self.layers) / max(1, n_weights)

    def explain_findings(self) -> dict[str, str]:
        """Explain the diagnostics in prose.

        Returns
        -------
        dict of str
            One paragraph for each topic, keyed by its heading.
        """
        return {
            "Scope": self._describe_scope(),
            "Network utilization": self._describe_utilization(),
            "Margin": _describe_margin(self.bounds),
            "Capacity": _describe_capacity(self.bounds),
            "Risk bound": _describe_risk(self.bounds),
            "Limitations": self._describe_limitations(),
        }

    def __repr__(self) -> str:
        paragraphs = (f"{topic}: {text}" for topic, text in self.explain_findings().items())
        return "\n\n".join(textwrap.fill(paragraph, 88) for paragraph in paragraphs)

    def _describe_scope(self) -> str:
        text = f"These diagnostics describe {self.subject}, on {self.n_rows:,} rows."
        if len(self.outputs) == 1:
            return text
        positive_class, negative_class = next(iter(self.outputs))
        negative_name = "the rest" if negative_class is None else repr(str(negative_class))
        n_separable = sum(bounds.separable for bounds in self.outputs.values())
        return (
            f"{text} The theory covers two classes, so it is applied to one contrast at a time. Of "
            f"the {len(self.outputs)} contrasts with the smallest margins, {n_separable} have no "
            "misclassified row. The margin and bounds below are for the smallest, "
            f"{str(positive_class)!r} against {negative_name}."
        )

    def _describe_utilization(self) -> str:
        text = (
            f"Of the weights in its dense layers, {self.near_zero_share:.0%} are near zero. The "
            "mean squared norm of its logits, which the complexity penalty reduces, is "
            f"{self.mean_squared_logit:,.3g}."
        )
        if n_neurons := sum(layer.n_neurons for layer in self.layers):
            return (
                f"Of its {n_neurons:,} hidden neurons, {self.idle_share:.0%} are idle: their "
                f"output is nearly constant on these rows. {text}"
            )
        return text

    def _describe_limitations(self) -> str:
        text = (
            "These are diagnostics of the last layer, not guarantees. The theorems assume that "
            "the features and the margin were fixed before the rows were seen, and training fixes "
            "neither. For a guarantee, pass unseen rows to lcnn.certify or lcnn evaluate."
        )
        if self.seen_fraction is not None and self.seen_fraction < 0.5:
            text += " The paper's bounds apply to training rows, and most of these rows are not."
        return text


def _describe_margin(bounds: Bounds) -> str:
    threshold_text = (
        f"For {bounds.share_below_threshold:.0%} of the rows, the output has the wrong sign or is "
        "below the confidence threshold θ."
    )
    if not bounds.separable:
        return (
            f"The decision boundary misclassifies {round(bounds.error * bounds.n_rows):,} of "
            f"{bounds.n_rows:,} rows. Theorems 2 and 3 allow no errors, so the margin bound is not "
            f"applicable. {threshold_text}"
        )
    return (
        "Every row is classified correctly, as Theorems 2 and 3 require. The nearest row is "
        f"{bounds.margin:.3g} from the decision boundary. {threshold_text}"
    )


def _describe_capacity(bounds: Bounds) -> str:
    text = (
        "The VC dimension measures how many arbitrary labels the last layer could memorize. With "
        f"{bounds.n_features:,} features it is at most {bounds.theorem_1:,} (Theorem 1)."
    )
    if bounds.theorem_2_uncapped is None:
        if bounds.separable:
            text += " The margin is below min_margin, so Theorems 2 and 3 are not applicable."
        return text
    comparison = "tighter" if bounds.theorem_2_uncapped < bounds.theorem_1 else "no improvement"
    text += (
        f" The margin gives {bounds.theorem_2_uncapped:,.1f} (Theorem 2), which is {comparison}."
    )
    if bounds.theorem_3_uncapped is None:
        return f"{text} Theorem 3 is not applicable, because some outputs are below the threshold."
    return (
        f"{text} Theorem 3, which motivates the penalty, gives {bounds.theorem_3_uncapped:,.1f}; "
        "it is never tighter than Theorem 2."
    )


def _describe_risk(bounds: Bounds) -> str:
    if bounds.vc_dimension > bounds.n_rows:
        return (
            "Vapnik's bound is vacuous here: it requires at least as many rows as the VC "
            f"dimension, and there are {bounds.n_rows:,}."
        )
    text = (
        f"With an error rate of {bounds.error:.1%} on {bounds.n_rows:,} rows and that capacity, "
        f"Vapnik's bound on the error rate of new rows is {bounds.risk_bound:.0%}."
    )
    if bounds.vacuous:
        return f"{text} That is vacuous, because an error rate cannot exceed 100%."
    if bounds.risk_bound >= 0.5:
        return f"{text} That is not vacuous, but random guessing does as well."
    return f"{text} That is not vacuous, but its assumptions are not met."
