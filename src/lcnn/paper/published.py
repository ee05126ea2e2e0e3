"""The results published in the paper.

Jayadeva, H. Pant, M. Sharma and S. Soman, Learning Neural Network Classifiers with Low Model
Complexity, arXiv 1707.09933. table3.csv and table4.csv contain its Tables 3 and 4.
"""

import csv
from functools import cache
from importlib import resources

METHODS = ("svm_linear", "svm_kernel", "nn_reg", "lcnn", "mcm_linear", "mcm_kernel")

FRIEDMAN = {"statistic": 36.24, "p": 6.5e-6}
# Wilcoxon p-values against LCNN.
TABLE_5 = {
    "svm_linear": 7.95e-7,
    "svm_kernel": 1.17e-6,
    "nn_reg": 1.30e-6,
    "mcm_linear": 8.75e-7,
    "mcm_kernel": 2.16e-2,
}

# Variants that keep a target-leaking column, as the paper's data evidently did, mapped to the
# paper's dataset names.
LEAKY_VARIANTS = {"glass_with_id": "glass", "horse_colic_27": "horse_colic"}
INCOMPARABILITY_REASONS = {
    "crx": "the paper uses a different label column",
    "echocardiogram": "the paper does not name its label column",
    "glass": "the paper's data includes the row number, which leaks the label",
    "horse_colic": "the paper's data includes columns that leak the label",
}

# Top-5 and top-1 error in percent, without and with the penalty.
TABLE_7 = {
    "alexnet": {"S+W": (19.8, 43.2), "S+W+LC-L": (18.3, 42.1)},
    "vgg19": {"S+W": (11.5, 31.5), "S+W+LC-L": (10.2, 30.2)},
    "googlenet": {"S+W": (11.0, 31.3), "S+W+LC-L": (10.2, 29.8)},
}

# Training and test accuracy in percent.
TABLES_8_AND_9 = {
    "S+W": {"mnist": (98.1, 98.2), "cifar10": (86.9, 76.5)},
    "S+W+BN": {"mnist": (98.5, 98.4), "cifar10": (91.3, 78.1)},
    "S+W+D": {"mnist": (97.9, 98.2), "cifar10": (85.5, 76.8)},
    "S+W+D-A": {"mnist": (98.5, 97.9), "cifar10": (86.3, 77.1)},
    "S+W+D+BN": {"mnist": (97.8, 97.8), "cifar10": (87.4, 79.1)},
    "S+W+LC-L": {"mnist": (98.3, 98.2), "cifar10": (88.1, 79.3)},
    "S+W+LC-A": {"mnist": (98.2, 98.2), "cifar10": (80.7, 79.6)},
    "S+W+D+LC-L": {"mnist": (98.1, 98.0), "cifar10": (84.0, 77.9)},
    "S+W+D+LC-A": {"mnist": (97.8, 97.8), "cifar10": (77.1, 74.1)},
    "S+W+BN+LC-A": {"mnist": (98.8, 98.5), "cifar10": (89.5, 78.0)},
    "S+W+BN+LC-A+D": {"mnist": (98.0, 97.9), "cifar10": (87.3, 78.7)},
}

# Training, validation and test row counts.
TABLE_10 = {
    "a9a": (26_049, 6_512, 16_281),
    "protein": (14_895, 2_871, 6_621),
    "seismic": (63_060, 15_763, 19_705),
    "w8a": (39_800, 9_949, 14_951),
    "webspam": (210_000, 70_001, 69_999),
}
# Test accuracy in percent.
TABLE_11 = {
    "a9a": {"SE": 83.7, "SE+LC-L": 84.2, "SE+W+LC-A": 84.7},
    "protein": {"SE": 61.7, "SE+LC-L": 61.8, "SE+W+LC-A": 67.3},
    "seismic": {"SE": 73.6, "SE+LC-L": 73.7, "SE+W+LC-A": 71.8},
    "w8a": {"SE": 98.5, "SE+LC-L": 98.1, "SE+W+LC-A": 97.9},
    "webspam": {"SE": 96.3, "SE+LC-L": 96.7, "SE+W+LC-A": 96.7},
}

# Accuracy on the codes in percent, and the filters' SSEQ score.
FIGURE_6 = {"KL": (97.90, 52.57), "KL+LCNN": (98.10, 32.13)}
# Test error in percent, without and with the penalty.
FIGURES_8_AND_9 = {"lenet": (0.94, 0.84), "dense": (1.97, 1.73)}


@cache
def load_uci_table(table_number: int) -> dict[str, dict[str, str]]:
    """Return the rows of Table 3 (accuracy in percent) or Table 4 (seconds) by dataset name.

    Each row has the columns `METHOD_mean` and `METHOD_std` for every method of `METHODS`.
    """
    text = (resources.files("lcnn.paper") / f"table{table_number}.csv").read_text(encoding="utf-8")
    return {row["name"]: row for row in csv.DictReader(text.splitlines())}


def get_uci_value(table_number: int, dataset: str, method: str) -> float | None:
    """Return the mean that Table 3 or 4 gives for `dataset` and `method`, or None."""
    row = load_uci_table(table_number).get(LEAKY_VARIANTS.get(dataset, dataset), {})
    cell = row.get(f"{method}_mean")
    return None if cell is None else float(cell)
