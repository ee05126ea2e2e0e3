import random
import string
import uuid

import pandas as pd
import pytest

from lcnn.data.preprocessing.schema import Schema

WORDS = ["senior", "junior", "police", "officer", "nurse", "manager", "school", "driver", "clerk"]
CITIES = ["Amsterdam", "Barcelona", "Copenhagen", "Edinburgh"]
IDEOGRAPHS = "质量很好服务太差物流快价格便宜不满意"


def make_letters(rng, length):
    return "".join(rng.choices(string.ascii_lowercase, k=length))


def make_misspelled_city(rng):
    city = rng.choice(CITIES)
    index = rng.randrange(len(city))
    return city[:index] + make_letters(rng, 1) + city[index + 1 :] if rng.random() < 0.2 else city


def fit_column(make_cell, row_count=600, dtype=None):
    rng = random.Random(0)
    cells = pd.Series([make_cell(rng) for _ in range(row_count)], dtype=dtype)
    return Schema.fit(pd.DataFrame({"cell": cells, "x": 0.5 * cells.index % 7}))[0].columns[0]


@pytest.mark.parametrize("row_count", [30, 600])
@pytest.mark.parametrize(
    "make_cell",
    [
        lambda rng: " ".join(rng.choices(WORDS, k=8)),
        lambda rng: " ".join(f"w{rng.randrange(200)}" for _ in range(8)),
        lambda rng: "".join(rng.choices(IDEOGRAPHS, k=8)),
        lambda rng: "".join(rng.choices(["とても", "おいしい", "まずい", "です", "店", "が"], k=8)),
    ],
)
def test_sentences_are_text_without_categories(make_cell, row_count):
    column = fit_column(make_cell, row_count)
    assert (column.kind, column.cardinalities) == ("text", ())


@pytest.mark.parametrize(
    "make_cell", [make_misspelled_city, lambda rng: " ".join(rng.sample(WORDS, rng.randint(1, 3)))]
)
def test_dirty_categories_are_both_text_and_categories(make_cell):
    column = fit_column(make_cell)
    assert column.kind == "text"
    assert column.cardinalities


@pytest.mark.parametrize(
    "make_cell",
    [
        lambda rng: rng.choice(CITIES),
        lambda rng: f"I would buy this again from a {rng.choice(WORDS)}",
        lambda rng: f"store_{rng.randrange(150)}",
        lambda rng: make_letters(random.Random(rng.randrange(150)), 7),
    ],
)
def test_clean_categories_are_not_text(make_cell):
    assert fit_column(make_cell).kind == "categorical"


def test_declared_categories_are_not_text():
    assert fit_column(make_misspelled_city, dtype="category").kind == "categorical"


@pytest.mark.parametrize(
    "make_cell",
    [
        lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
        lambda rng: rng.randbytes(20).hex(),
        lambda rng: f"user_{make_letters(rng, 8)}",
        lambda rng: f"{rng.choice(WORDS)}.{make_letters(rng, 3)}@{rng.choice(CITIES)}.com",
        lambda rng: f"{rng.choice(['INV', 'ORDER'])}-EU-{rng.randrange(10**6):06}",
        lambda rng: f"Our most valued customer number {rng.randrange(10**5)}",
        lambda rng: "DE89 " + " ".join(f"{rng.randrange(10**4):04}" for _ in range(5)),
    ],
)
def test_identifiers_are_ignored(make_cell):
    assert fit_column(make_cell).kind == "ignored"
