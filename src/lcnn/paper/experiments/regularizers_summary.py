"""Tables 8-9 and Fig. 5, from the stored runs of `mnist` or `cifar10`."""

from lcnn.paper.experiments.regularizers import (
    CAFFE_STEPS,
    HYPERPARAMETER_TITLES,
    METHODS,
    TSNE_METHODS,
    Settings,
)
from lcnn.paper.grid_search import describe_edges, find_selected_rows
from lcnn.paper.image_training import CAFFE_NETWORKS, NETWORK_TITLES
from lcnn.paper.published import TABLES_8_AND_9
from lcnn.paper.runner.aggregation import (
    MISSING_CELL,
    append_published,
    format_column,
    format_gain,
    format_mean_std,
    get_column,
    join_items,
)
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore
from lcnn.paper.runner.summary import SEED_INTERVAL_NOTE, Summary

_CIFAR_CLASS_NAMES = "airplane automobile bird cat deer dog frog horse ship truck"


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add the accuracy, silhouette and search tables, the t-SNE figure and the notes."""
    dataset_name = store.rows[0]["dataset"]
    methods = [method for method in METHODS if store.find_rows(method=method, seed=0)]
    best_rows = {
        method: find_selected_rows(store, HYPERPARAMETER_TITLES, method=method)
        for method in methods
    }
    table_number = 8 if dataset_name == "mnist" else 9
    summary.add_table(
        f"table{table_number}",
        f"Table {table_number}: accuracy in %, mean ± sd (published), and gain ± 95% interval",
        ["method", *HYPERPARAMETER_TITLES.values(), "seeds", "train", "test", "gap", "gain"],
        [
            _format_result_cells(rows, _get_control_rows(method, best_rows))
            for method, rows in best_rows.items()
        ],
    )
    tsne_rows = {method: best_rows[method] for method in TSNE_METHODS if method in best_rows}
    _add_silhouette_table(summary, tsne_rows)
    _add_tsne_figure(store, summary, tsne_rows)
    searches = [store.find_rows(method=method, seed=0) for method in methods]
    summary.add_table(
        "search",
        "Hyperparameter search on the first seed: accuracy in %, and feature silhouette score",
        ["method", *HYPERPARAMETER_TITLES.values(), "train", "validation", "silhouette"],
        [_format_search_cells(row) for rows in searches if len(rows) > 1 for row in rows],
    )
    _add_notes(settings, store, summary, dataset_name)


def _get_control_rows(method: str, rows_by_method: dict[str, list[Row]]) -> list[Row]:
    """Return the rows of `method` without its complexity penalty, or none if it has no penalty."""
    if "LC" not in method:
        return []
    components = set(method.split("+")) - {"LC-L", "LC-A"}
    control = next(other for other in METHODS if set(other.split("+")) == components)
    return rows_by_method.get(control, [])


def _format_candidate_cells(row: Row) -> list[str]:
    cells = (f"{row[name]:g}" if row[name] else MISSING_CELL for name in HYPERPARAMETER_TITLES)
    return [row["method"], *cells]


def _format_result_cells(rows: list[Row], control_rows: list[Row]) -> list[str]:
    train, test = get_column(rows, "train_accuracy"), get_column(rows, "accuracy")
    published_train, published_test = TABLES_8_AND_9[rows[0]["method"]][rows[0]["dataset"]]
    return [
        *_format_candidate_cells(rows[0]),
        str(len(rows)),
        append_published(format_mean_std(train), published_train, ".1f"),
        append_published(format_mean_std(test), published_test, ".1f"),
        append_published(format_mean_std(train - test), published_train - published_test, ".1f"),
        format_gain(rows, control_rows),
    ]


def _format_search_cells(row: Row) -> list[str]:
    return [
        *_format_candidate_cells(row),
        format_column([row], "train_accuracy"),
        format_column([row], "validation_accuracy"),
        format_column([row], "silhouette", 1, ".3f"),
    ]


def _add_silhouette_table(summary: Summary, rows_by_method: dict[str, list[Row]]) -> None:
    columns = ("silhouette", "map_silhouette")
    summary.add_table(
        "silhouette",
        "Fig. 5: silhouette score of the classes (not in the paper). Higher is better separated",
        ["method", "penultimate features", "t-SNE map"],
        [
            [method, *(format_column(rows, column, 1, ".3f") for column in columns)]
            for method, rows in rows_by_method.items()
        ],
    )


def _add_tsne_figure(
    store: ResultStore, summary: Summary, rows_by_method: dict[str, list[Row]]
) -> None:
    embedded_rows = [row for rows in rows_by_method.values() for row in rows if "arrays" in row]
    if not embedded_rows:
        return
    embeddings = [store.load_arrays(row) for row in embedded_rows]
    n_images = len(embeddings[0]["labels"])
    title = f"Fig. 5: t-SNE of the penultimate features of {n_images} test images"
    with summary.add_figure("tsne", title, 1, len(embedded_rows), (4.6, 4)) as axes:
        for ax, row, embedding in zip(axes[0], embedded_rows, embeddings, strict=True):
            x, y = embedding["points"].T
            scatter = ax.scatter(x, y, 10, embedding["labels"], cmap="tab10", vmin=0, vmax=9)
            suffix = f", λ = {row['strength']:g}" if row["strength"] else ""
            ax.set_title(f"{row['method']}{suffix}: silhouette {row['map_silhouette']:z.2f}")
            ax.set(xticks=[], yticks=[])
        handles, class_names = scatter.legend_elements(num=None)
        if row["dataset"] == "cifar10" and len(class_names) == 10:
            class_names = _CIFAR_CLASS_NAMES.split()
        ax.figure.legend(handles, class_names, loc="outside right center", frameon=False)


def _add_notes(settings: Settings, store: ResultStore, summary: Summary, dataset_name: str) -> None:
    summary.add_note(
        "S is softmax, W is weight decay, D is dropout on the hidden dense layer, D-A is dropout "
        "on every dense layer, and BN is batch normalization. LC-L is the complexity penalty on "
        "the last layer, and LC-A is the penalty on both dense layers. Gain is the difference in "
        "test accuracy from the same method without LC. Gap is train minus test accuracy."
    )
    summary.add_note(
        f"The network is Caffe's {NETWORK_TITLES[CAFFE_NETWORKS[dataset_name]]}, trained with its "
        f"solver for {settings.steps:,} steps (Caffe uses {CAFFE_STEPS[dataset_name]:,}) on "
        f"{store.rows[0]['train_images']:,} images."
    )
    selection_note = (
        "Hyperparameters are selected on the first seed, with 10% of the training set held out."
    )
    searches = {method: store.find_rows(method=method, seed=0) for method in METHODS}
    tuned_methods = [method for method, rows in searches.items() if len(rows) > 1]
    if settings.search == "shared" and tuned_methods:
        selection_note += (
            f" Only {join_items(tuned_methods)} are tuned; the other methods reuse their values."
        )
    summary.add_note(selection_note)
    summary.add_note(describe_edges(store, list(HYPERPARAMETER_TITLES), METHODS))
    summary.add_note(SEED_INTERVAL_NOTE)
    if diverged_methods := store.get_distinct_values("method", diverged=1):
        summary.add_note(
            f"Some runs of {join_items(diverged_methods)} diverged. They have diverged=1 in "
            "results.csv."
        )
