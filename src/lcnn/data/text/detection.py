"""Detection of text and dirty categories, as opposed to clean categories and identifiers."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from lcnn.data.text.sentences import MIN_SENTENCE_WORD_COUNT
from lcnn.data.text.tokens import MIN_TOKEN_ROW_COUNT, list_character_ngrams
from lcnn.data.text.words import WordSplitter

# Fewer rows have almost no token in common.
_MIN_ROW_COUNT = 10
# A value in this many rows is learned as a category. A rarer one gains from the words it shares.
_MIN_FREQUENT_ROW_COUNT = 10
# With fewer rare values than this, or a smaller fraction of rows in them, categories suffice.
_MIN_RARE_VALUE_COUNT, _MIN_RARE_ROW_FRACTION = 30, 0.03
# Values of this many words are phrases, in which a word with digits is not taken for an id.
_MIN_PHRASE_WORD_COUNT = 3
# The fraction of the rare values' words or 4-grams that other values must have too.
_MIN_SHARED_FRACTION = 0.25
# A part of this fraction of the values is a template, such as the prefix of `user_3f9a`.
_MIN_TEMPLATE_FRACTION = 0.9
# Values with this fraction of their characters in numbers are serial numbers.
_MIN_SERIAL_DIGIT_FRACTION = 0.4
_MAX_SAMPLE_SIZE, _MAX_SAMPLE_LENGTH = 2000, 200

_EMAIL_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_DIGIT, _NUMBER = re.compile(r"\d"), re.compile(r"\b\d+\b")
_SPLITTER = WordSplitter()


def is_text(value_counts: Mapping[str, int]) -> bool:
    """Return whether the words of a column's values carry information that categories would lose.

    That needs many sentences or rare values, with parts in common. Identifiers share no part but a
    template. `value_counts` maps each distinct non-missing value to its number of rows.
    """
    if _are_sentences_with_shared_words(value_counts.keys()):
        return True
    rare_values = [
        value for value, count in value_counts.items() if count < _MIN_FREQUENT_ROW_COUNT
    ]
    rare_row_count = sum(value_counts[value] for value in rare_values)
    row_count = sum(value_counts.values())
    if row_count < _MIN_ROW_COUNT or rare_row_count <= _MIN_RARE_ROW_FRACTION * row_count:
        return False
    sample = _sample_values(rare_values)
    if _are_identifiers(sample):
        return False
    word_count = sum(map(_count_words, sample)) / len(sample)
    if word_count >= MIN_SENTENCE_WORD_COUNT and 2 * len(rare_values) > row_count:
        return True
    if len(rare_values) < _MIN_RARE_VALUE_COUNT:
        return False
    frequent_values = _sample_values(value_counts.keys() - rare_values)

    def has_shared_parts(list_parts: Callable[[str], list[str]]) -> bool:
        return _measure_shared_fraction(sample, frequent_values, list_parts) >= _MIN_SHARED_FRACTION

    is_phrase = word_count >= _MIN_PHRASE_WORD_COUNT
    return (is_phrase and has_shared_parts(_list_words)) or has_shared_parts(_list_ngrams)


def _are_sentences_with_shared_words(values: Collection[str]) -> bool:
    """Recognize sentences regardless of their row counts, which duplicates and joins multiply."""
    if len(values) < _MIN_RARE_VALUE_COUNT:
        return False
    sample = _sample_values(values)
    return (
        sum(map(_count_words, sample)) >= MIN_SENTENCE_WORD_COUNT * len(sample)
        and not _are_identifiers(sample)
        and _measure_shared_fraction(sample, (), _list_words) >= _MIN_SHARED_FRACTION
    )


def _sample_values(values: Collection[str]) -> list[str]:
    step = len(values) // _MAX_SAMPLE_SIZE + 1
    return [value[:_MAX_SAMPLE_LENGTH] for value in sorted(values)[::step]]


def _are_identifiers(values: Sequence[str]) -> bool:
    """Recognize e-mail addresses, and serial numbers such as `INV-EU-00017` or `+1 212 555`."""
    if 2 * sum(bool(_EMAIL_ADDRESS.fullmatch(value)) for value in values) > len(values):
        return True
    if len({_NUMBER.sub("", value) for value in values}) == 1:  # One template around a counter.
        return True
    words = _list_words(" ".join(values))
    digit_count = sum(len(word) for word in words if word.isdecimal())
    return digit_count >= _MIN_SERIAL_DIGIT_FRACTION * sum(map(len, words))


def _count_words(value: str) -> int:
    """Count words as a reader would: `a-1-b` is one, and each ideograph is one."""
    return len(value.split()) if value.isascii() else len(_list_words(value))


def _list_words(value: str) -> list[str]:
    return [word for word in _SPLITTER.split_words(value) if not _is_punctuation(word)]


def _is_punctuation(word: str) -> bool:
    return len(word) == 1 and word.isascii() and not word.isalnum()


def _list_ngrams(value: str) -> list[str]:
    """List the 4-grams of the words. Those of a word with digits are "", which is never shared."""
    ngrams = []
    for word in _list_words(value):
        word_ngrams = list_character_ngrams(word, 4) or [word]
        ngrams += [""] * len(word_ngrams) if _DIGIT.search(word) else word_ngrams
    return ngrams


def _measure_shared_fraction(
    rare_values: Sequence[str],
    frequent_values: Iterable[str],
    list_parts: Callable[[str], list[str]],
) -> float:
    """Return the fraction of the parts of `rare_values` that recur, leaving out the template."""
    parts_by_value = list(map(list_parts, rare_values))
    value_counts = Counter(part for parts in parts_by_value for part in set(parts))
    frequent_parts = {part for value in frequent_values for part in list_parts(value)}
    max_count = _MIN_TEMPLATE_FRACTION * len(rare_values)
    is_shared = [
        bool(part) and (value_counts[part] >= MIN_TOKEN_ROW_COUNT or part in frequent_parts)
        for parts in parts_by_value
        for part in parts
        if not part or value_counts[part] < max_count
    ]
    return sum(is_shared) / max(1, len(is_shared))
