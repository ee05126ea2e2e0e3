import numpy as np
import pandas as pd
import pytest

from lcnn import LCNNClassifierCV

POSITIVE_WORDS = ["great", "Très bon", "很好", "おいしい", "отлично", "좋아요", "👍"]
NEGATIVE_WORDS = ["awful", "mäßig", "太差", "まずい", "ужасно", "나빠요", "😡"]
FILLER_WORDS = ["the", "box", "came", "on", "time,", "and", "it's", "blue", "我们", "です", "item"]
LEVELS = ["junior", "senior", "chief", "acting", "deputy", "night", "field", "regional"]
TRADES = ["nurse", "driver", "clerk", "officer", "teacher", "cook", "analyst", "guard"]


def make_reviews(seed, row_count):
    """Return a table whose label is decided by one word of `review`."""
    rng = np.random.default_rng(seed)
    labels = rng.random(row_count) < 0.5
    reviews = [
        " ".join(
            rng.permutation(
                [
                    rng.choice(POSITIVE_WORDS if label else NEGATIVE_WORDS),
                    *rng.choice(FILLER_WORDS, rng.integers(4, 9)),
                ]
            )
        )
        for label in labels
    ]
    frame = pd.DataFrame(
        {
            "review": reviews,
            "plan": rng.choice(["basic", "gold", "pro"], row_count),
            "job": [f"{rng.choice(LEVELS)} {rng.choice(TRADES)}" for _ in labels],
            "member": rng.choice(["yes", "no"], row_count),
            "age": rng.normal(40, 10, row_count),
        }
    )
    frame.loc[::40, "job"] = None
    return frame, labels


@pytest.fixture(scope="session")
def reviews():
    frame, labels = make_reviews(0, 300)
    frame.loc[[3, 4], "review"] += " zanzibar"
    frame.loc[[3, 4], "job"] = "quixotic juggler"
    return frame, labels


@pytest.fixture(scope="session")
def new_reviews():
    return make_reviews(1, 200)


@pytest.fixture(scope="session")
def unusual_reviews():
    cells = ["", None, "  ", "N/A", " null ", "🦖🦖", "ქართული", "qqq www", "\0", "!" * 50]
    cells += [
        "GREAT\n\tgreat",
        "Tre\u0300s bon",
        "ＡＷＦＵＬ",
        "gr\u00adeat🦖box",
        "awful " * 20_000,
    ]
    cells += ["SENIOR   Nurse ", "senior nurse.", "senior", "x" * 5000, "ﷺ㍿", "\x02great\x03"]
    return make_reviews(2, len(cells))[0].assign(review=cells, job=cells)


@pytest.fixture(scope="session")
def ensemble(reviews):
    return LCNNClassifierCV(cv=3, n_jobs=1, random_state=0).fit(*reviews)
