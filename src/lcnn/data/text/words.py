"""Splitting text into words.

Each character is folded independently of its neighbors and of the locale, so an ONNX graph can do
the same with one lookup table. Saved vocabularies depend on these exact rules.
"""

import sys
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np

# Unicode general categories. Format characters include the soft hyphen and the zero-width joiner.
_WORD_CATEGORIES, _SYMBOL_CATEGORIES, _FORMAT_CATEGORY = ("L", "M", "N"), ("P", "S"), "Cf"
_UNASSIGNED_CATEGORIES = ("Cn", "Co", "Cs")
# Apostrophes, so that "don't" is one word, and the variation selectors of emoji.
_DELETED_CHARACTERS = frozenset("'’\ufe0e\ufe0f")
_ZERO_WIDTH_SPACE = "\u200b"
_IDEOGRAPH_RANGES = (("\u3400", "\u9fff"), ("\U00020000", "\U0003ffff"))


class WordSplitter(dict[int, str]):
    """Normalizes text. As a table for `str.translate`, it folds each character on first use.

    A folded character outside `alphabet` separates words. That bounds the ONNX graph's table,
    which would otherwise cover all of Unicode. None means every character.
    """

    def __init__(self, alphabet: str | None = None) -> None:
        self._alphabet = None if alphabet is None else frozenset(alphabet)

    def __missing__(self, code_point: int) -> str:
        folded = self[code_point] = self.fold_character(chr(code_point))
        return folded

    def fold_character(self, character: str) -> str:
        """Return the case-folded NFKD form of `character`, with spaces at its word boundaries."""
        parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
        folded = "".join(map(_mark_word_boundaries, parts))
        if self._alphabet is None:
            return folded
        return "".join(part if part in self._alphabet else " " for part in folded)

    def list_foldings(self) -> dict[str, str]:
        """Return the folded form of every character that is not just a separator."""
        characters = sorted({*_list_rewritten_characters(), *(self._alphabet or ())})
        foldings = zip(characters, map(self.fold_character, characters), strict=True)
        return {character: folded for character, folded in foldings if not folded.isspace()}

    def split_words(self, text: str) -> list[str]:
        """Return the folded words of `text`. Joined by spaces, they are the normalized text."""
        return text.translate(self).split()


def count_words(texts: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return the number of words of each normalized text."""
    return np.array([text.count(" ") + bool(text) for text in texts], np.intp)


def format_words(normalized_text: str) -> str:
    """Return `normalized_text` for display, with its accents and Hangul syllables composed."""
    return unicodedata.normalize("NFC", normalized_text)


@cache
def _list_rewritten_characters() -> list[str]:
    """List the characters that folding replaces with others, or deletes."""
    return [
        character
        for character in map(chr, range(sys.maxunicode + 1))
        if (category := unicodedata.category(character)) not in _UNASSIGNED_CATEGORIES
        if category == _FORMAT_CATEGORY
        or character in _DELETED_CHARACTERS
        or unicodedata.normalize("NFKD", character).casefold() != character
    ]


def _mark_word_boundaries(character: str) -> str:
    category = unicodedata.category(character)
    if character == _ZERO_WIDTH_SPACE:
        return " "
    if character in _DELETED_CHARACTERS or category == _FORMAT_CATEGORY:
        return ""
    # Chinese and Japanese have no spaces, so each ideograph is a word, like each symbol.
    is_ideograph = any(first <= character <= last for first, last in _IDEOGRAPH_RANGES)
    if is_ideograph or category.startswith(_SYMBOL_CATEGORIES):
        return f" {character} "
    return character if category.startswith(_WORD_CATEGORIES) else " "
