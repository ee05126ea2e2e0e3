"""Figs 6-7: the sparse autoencoder's filters, weights and codes, with and without the penalty."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lcnn.common.parameter_validation import Options
from lcnn.paper import sseq
from lcnn.paper.baselines import make_log_grid
from lcnn.paper.datasets import find_path
from lcnn.paper.grid_search import (
    define_widenings_setting,
    describe_edges,
    execute_remaining_seeds,
    search_grid,
)
from lcnn.paper.image_datasets import ImageDataset, ImageSubset, load_verified_images
from lcnn.paper.image_training import record_device
from lcnn.paper.published import FIGURE_6
from lcnn.paper.runner.aggregation import (
    MISSING_CELL,
    append_published,
    format_column,
    format_gain,
    format_mean_std,
    get_column,
)
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore
from lcnn.paper.runner.summary import Summary, add_figure_legend
from lcnn.report.plots.style import BLUE, RED, style_axes
from lcnn.tabular.estimators.classifier import LCNNClassifier

_UNPENALIZED, _PENALIZED = FIGURE_6
_NEAR_ZERO_THRESHOLD = 0.01
_WEIGHT_ATTRIBUTES = {"encoder": "components_", "decoder": "decoder_weights_"}
_BIN_EDGES = np.linspace(-2, 2, 801)
# The figure merges the stored bins in fours, so that the central bin has the near-zero weights.
_PLOTTED_EDGE_INDICES = np.r_[0, 2:800:4, 800]


@dataclass(frozen=True)
class Settings:
    """The `--set` keys of `lcnn reproduce autoencoder`."""

    strengths: tuple[float, ...] = define_setting(
        (1e-3, 0.003, 0.01, 0.03), "Values of λ, in addition to 0.", selects_runs=True
    )
    widenings: int = define_widenings_setting()
    seeds: int = define_setting(3, "Runs with λ = 0 and with the selected λ.", selects_runs=True)
    units: int = define_setting(196, "Hidden units.")
    steps: int = define_setting(400, "L-BFGS steps.")
    kl: str = define_setting(
        "mean",
        "The KL sparsity term. mean: Ng's formula. each: the paper's formula.",
        Options("mean", "each"),
    )
    fitted_images: int = define_setting(UNLIMITED, "Images on which the autoencoder is fitted.")
    max_images: int = define_setting(
        UNLIMITED, "Maximum number of training images, and of test images.", SAMPLE_SIZE
    )
    classifier_epochs: int = define_setting(20, "Training epochs of the classifiers on the codes.")


QUICK = {"strengths": (1e-3,), "seeds": 1, "units": 16, "steps": 30, "max_images": 500}
FULL = {"strengths": make_log_grid(-6, -1)}


def run_experiment(settings: Settings, store: ResultStore) -> None:
    """Fit every λ with seed 0, then λ = 0 and the best λ with the remaining seeds."""
    dataset = load_verified_images(store, "mnist", settings.max_images)
    _add_sseq_scores(store)
    if dataset is None:
        return
    execute_run = partial(_execute_run, settings, store, dataset)
    keys = []
    for method, strengths in ((_UNPENALIZED, (0,)), (_PENALIZED, settings.strengths)):
        key, grids = {"dataset": "mnist", "method": method}, {"strength": strengths}
        keys.append(key | search_grid(store, key, grids, execute_run, settings.widenings))
    execute_remaining_seeds(store, keys, settings.seeds, execute_run)
    _add_sseq_scores(store)


def _add_sseq_scores(store: ResultStore) -> None:
    """Score the stored features, so that SSEQ's model can be supplied after the runs."""
    if model_path := find_path(store.data_directories, "sseq/model.mat"):
        for row in store.rows:
            if "sseq" not in row and np.isfinite(row["sseq_features"]).all():
                store.update_row(row, sseq=sseq.score_features(row["sseq_features"], model_path))


def _get_best_strength(store: ResultStore) -> float | None:
    rows = store.find_rows(method=_PENALIZED, seed=0)
    return max(rows, key=lambda row: row["validation_accuracy"])["strength"] if rows else None


def _flatten_images(images: ImageSubset) -> np.ndarray:
    return images.pixels.reshape(len(images.labels), -1) / np.float32(255)


def _execute_run(settings: Settings, store: ResultStore, dataset: ImageDataset, key: Row) -> Row:
    from lcnn.torch import SparseAutoencoder

    record_device(store)
    train_images, validation_images = dataset.train.split_validation()
    X_fit = _flatten_images(train_images.slice_rows(0, settings.fitted_images))
    autoencoder = SparseAutoencoder(
        settings.units,
        complexity_penalty=key["strength"],
        kl=settings.kl,  # type: ignore[arg-type]
        max_iter=settings.steps,
        device=store.device,
        random_state=key["seed"],
    ).fit(X_fit)
    train_codes, validation_codes, test_codes = (
        autoencoder.transform(_flatten_images(images))
        for images in (train_images, validation_images, dataset.test)
    )
    network, linear_model = (
        LCNNClassifier(
            hidden_layer_sizes,
            complexity_penalty=0,
            max_iter=settings.classifier_epochs,
            early_stopping=False,
            random_state=key["seed"],
        ).fit(train_codes, train_images.labels)
        for hidden_layer_sizes in ((100,), ())
    )
    mosaic = np.rint((autoencoder.make_filter_mosaic() + 1) * 127.5).astype(np.uint8)
    layer_weights = {
        layer: getattr(autoencoder, attribute) for layer, attribute in _WEIGHT_ATTRIBUTES.items()
    }
    residuals = autoencoder.inverse_transform(test_codes) - _flatten_images(dataset.test)
    row = {
        "accuracy": network.score(test_codes, dataset.test.labels),
        "validation_accuracy": network.score(validation_codes, validation_images.labels),
        "linear_accuracy": linear_model.score(test_codes, dataset.test.labels),
        "pixel_error": np.mean(residuals**2),
        **{
            f"{layer}_near_zero": np.mean(abs(weights) < _NEAR_ZERO_THRESHOLD)
            for layer, weights in layer_weights.items()
        },
        "fitted_images": len(X_fit),
        "classified_images": len(train_images.labels),
        "sseq_features": sseq.sseq_features(mosaic),
    }
    if key["seed"] == 0:
        histograms = {
            layer: np.histogram(weights.clip(-2, 2), _BIN_EDGES)[0]
            for layer, weights in layer_weights.items()
        }
        row["arrays"] = {"mosaic": mosaic, **histograms}
    return row


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add the tables of metrics and SSEQ features, both figures and the notes."""
    rows_by_strength = {
        strength: store.find_rows(strength=strength)
        for strength in sorted(store.get_distinct_values("strength"))
    }
    best_strength = _get_best_strength(store)
    _add_metric_table(summary, rows_by_strength, best_strength)
    matrices = [get_column(rows, "sseq_features") for rows in rows_by_strength.values()]
    summary.add_table(
        "sseq_features",
        "SSEQ features of the filters, at three scales",
        ["feature", *(f"λ = {strength:g}" for strength in rows_by_strength)],
        [
            [name, *(format_mean_std(matrix[:, index], 1, ".3f") for matrix in matrices)]
            for index, name in enumerate(sseq.FEATURE_NAMES)
        ],
    )
    arrays_by_label = {
        f"{_PENALIZED}, λ = {strength:g}" if strength else _UNPENALIZED: store.load_arrays(rows[0])
        for strength, rows in rows_by_strength.items()
        if strength in (0, best_strength)
    }
    _add_filter_figure(summary, arrays_by_label)
    _add_weight_figure(summary, arrays_by_label)
    _add_notes(settings, store, summary)


def _add_metric_table(
    summary: Summary, rows_by_strength: dict[float, list[Row]], best_strength: float | None
) -> None:
    table_rows = []
    for strength, rows in rows_by_strength.items():
        method = rows[0]["method"]
        is_compared = strength in (0, best_strength)
        published_accuracy, published_sseq = FIGURE_6[method] if is_compared else (None, None)
        table_rows.append(
            [
                method,
                f"{strength:g} (selected)" if strength == best_strength else f"{strength:g}",
                len(rows),
                append_published(format_column(rows, "accuracy"), published_accuracy, ".2f"),
                format_gain(rows, rows_by_strength[0]) if strength else MISSING_CELL,
                format_column(rows, "linear_accuracy"),
                append_published(format_column(rows, "sseq", 1, ".1f"), published_sseq),
                format_column(rows, "encoder_near_zero", format_spec=".1f"),
                format_column(rows, "decoder_near_zero", format_spec=".1f"),
                format_column(rows, "pixel_error", 1, ".4f"),
            ]
        )
    header = ["method", "λ", "seeds", "accuracy", "gain", "linear", "SSEQ"]
    summary.add_table(
        "figure6",
        "Figs 6-7: mean ± sd (published). Accuracies and fractions are in %; lower SSEQ is better",
        [*header, "encoder near 0", "decoder near 0", "pixel MSE"],
        table_rows,
    )


def _add_filter_figure(summary: Summary, arrays_by_label: dict[str, dict[str, np.ndarray]]) -> None:
    n_panels = len(arrays_by_label)
    with summary.add_figure("filters", "Fig. 6: the filters", 1, n_panels, (4.2, 4.5)) as axes:
        for ax, (label, arrays) in zip(axes[0], arrays_by_label.items(), strict=True):
            ax.imshow(arrays["mosaic"], cmap="gray", vmin=0, vmax=255)
            ax.set_title(label)
            ax.set_axis_off()


def _add_weight_figure(summary: Summary, arrays_by_label: dict[str, dict[str, np.ndarray]]) -> None:
    edges = _BIN_EDGES[_PLOTTED_EDGE_INDICES]
    with summary.add_figure("weights", "Fig. 7: weight histograms, on common bins", 1, 2) as axes:
        for ax, layer in zip(axes[0], _WEIGHT_ATTRIBUTES, strict=True):
            histograms = [
                np.add.reduceat(arrays[layer], _PLOTTED_EDGE_INDICES[:-1])
                for arrays in arrays_by_label.values()
            ]
            for label, counts, color in zip(arrays_by_label, histograms, (BLUE, RED), strict=False):
                ax.stairs(counts, edges, color=color, linewidth=1.3, label=label)
            nonempty_bins = np.flatnonzero(np.sum(histograms, axis=0))
            ax.set(xlim=(edges[nonempty_bins[0]], edges[nonempty_bins[-1] + 1]), yscale="log")
            style_axes(ax, f"{layer} weight", "count", show_legend=False)
        add_figure_legend(axes[0, 0])


def _add_notes(settings: Settings, store: ResultStore, summary: Summary) -> None:
    first_row = store.rows[0]
    summary.add_note(
        f"The autoencoder has {settings.units} hidden units and kl={settings.kl}. It is fitted "
        f"with {settings.steps} L-BFGS steps on {first_row['fitted_images']:,} images. λ is "
        "selected by validation accuracy on the first seed."
    )
    summary.add_note(describe_edges(store, ["strength"], [_PENALIZED]))
    summary.add_note(
        "The paper does not name its classifier. These runs fit an unpenalized 100-unit network "
        f"(accuracy) and a linear model (linear) on the codes of "
        f"{first_row['classified_images']:,} images. Gain is reported with its 95% interval. "
        f"Near 0 is the fraction of weights with |w| < {_NEAR_ZERO_THRESHOLD}."
    )
    if store.get_distinct_values("sseq"):
        summary.add_note(
            "SSEQ was trained on photographs, but is applied here to a mosaic of the filters."
        )
    else:
        summary.add_note(
            "There is no SSEQ score. To add it, repeat the command with a --data directory that "
            "contains sseq/model.mat, from utlive/SSEQ on GitHub."
        )
