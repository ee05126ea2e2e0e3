import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lcnn.data.text.tokens import count_frequent_tokens, count_tokens
from lcnn.data.text.words import WordSplitter, format_words


@pytest.mark.parametrize(
    ("text", "expected_words"),
    [
        ("  Don’t\tSTOP,now!", ["dont", "stop", ",", "now", "!"]),
        ("Straße ﬁn ＡＢＣ", ["strasse", "fin", "abc"]),
        ("ОТЛИЧНО Café", ["отлично", "café"]),
        ("質量很好", ["質", "量", "很", "好"]),
        ("とても良い", ["とても", "良", "い"]),
        ("정말 좋아요", ["정말", "좋아요"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
        ("ok👍👍❤️", ["ok", "👍", "👍", "❤"]),
        ("soft\u00adware\u200bbug\0", ["software", "bug"]),
        ("", []),
    ],
)
def test_words_of_each_script(text, expected_words):
    for form in ("NFC", "NFD"):
        words = WordSplitter().split_words(unicodedata.normalize(form, text))
        assert list(map(format_words, words)) == expected_words


def test_character_outside_the_alphabet_separates_words():
    assert WordSplitter("abc").split_words("AxB 中c") == ["a", "b", "c"]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.text("ab", min_size=1, max_size=4), max_size=6), min_size=1))
def test_token_counts_equal_substring_counts(documents):
    texts = [" ".join(words) for words in documents] * 2
    row_counts = count_frequent_tokens(np.array(texts, object))
    counts = count_tokens(texts, {token: index for index, token in enumerate(row_counts)})
    expected = [
        [len(re.findall(f"(?={token})", f" {text} ")) for token in row_counts] for text in texts
    ]
    assert counts.toarray().tolist() == expected
    assert list(row_counts.values()) == np.count_nonzero(expected, axis=0).tolist()
    assert min(row_counts.values(), default=3) >= 3


def test_tokens_are_words_pairs_and_character_ngrams():
    tokens = count_frequent_tokens(np.array(["a red"] * 3 + ["blue"] * 2, object))
    assert set(tokens) == {" a ", " red ", " a red ", " re", "red", "ed ", " red", "red "}
