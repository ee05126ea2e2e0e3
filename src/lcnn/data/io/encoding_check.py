"""The check of a guessed text encoding against the categories that a model has stored."""

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_list, quote_value
from lcnn.data.columns.categorical import CategoricalColumn
from lcnn.data.columns.text import TextColumn
from lcnn.data.frame import Frame
from lcnn.data.io.text_encoding import NON_ASCII_PATTERN, is_legacy_encoding
from lcnn.data.parsing.categories import UNSEEN_CODE, FactorizedCells
from lcnn.data.preprocessing.schema import Schema

_MAX_LISTED_VALUES = 3
# Wrongly decoded text has a few known characters by chance, and correct text has far more.
_MIN_KNOWN_CHARACTER_FRACTION, _MIN_CHARACTER_COUNT = 0.3, 20


class EncodingCheck:
    """Rejects a file if a column's non-ASCII values all miss the model's non-ASCII categories.

    A text column is compared by its non-ASCII letters instead.

    `encoding` is the one detected for the file, and `training_encoding` that of the training file.
    """

    def __init__(self, schema: Schema, encoding: str, training_encoding: str | None) -> None:
        self._schema, self._encoding, self._training_encoding = schema, encoding, training_encoding
        may_be_wrong = is_legacy_encoding(encoding) or is_legacy_encoding(
            training_encoding or "utf"
        )
        self._unconfirmed_columns = {
            column_index: column
            for column_index, column in enumerate(schema.columns if may_be_wrong else ())
            if isinstance(column, CategoricalColumn) and not "".join(column.categories).isascii()
        }
        self._unconfirmed_text_columns = {
            column_index: column
            for column_index, column in enumerate(schema.columns)
            if isinstance(column, TextColumn)
            and is_legacy_encoding(encoding)
            and not column.alphabet.isascii()
        }

    def check_chunk(self, features: Frame) -> None:
        """Raise DataError for a mismatch in a column that no earlier chunk has confirmed."""
        if not self._unconfirmed_columns and not self._unconfirmed_text_columns:
            return
        frame_indices = self._schema.locate_columns(features)
        for column_index, column in list(self._unconfirmed_columns.items()):
            cells = FactorizedCells(features.get_cells(frame_indices[column_index]))
            codes = {
                text: column.vocabulary.encode_text(text)
                for text in cells.count_texts()
                if not text.isascii()
            }
            if set(codes.values()) - {UNSEEN_CODE, column.vocabulary.missing_code}:
                del self._unconfirmed_columns[column_index]
            elif unseen_texts := [text for text, code in codes.items() if code == UNSEEN_CODE]:
                self._reject_unseen_texts(column, unseen_texts)

        for column_index, text_column in list(self._unconfirmed_text_columns.items()):
            cells = FactorizedCells(features.get_cells(frame_indices[column_index]))
            if self._confirm_letters(text_column, cells.texts):
                del self._unconfirmed_text_columns[column_index]

    def _confirm_letters(self, column: TextColumn, texts: list[str]) -> bool:
        """Return False if `texts` have too few non-ASCII letters. Raise if most are unseen."""
        letters = [char for char in "".join(texts) if not char.isascii() and char.isalpha()]
        if len(letters) < _MIN_CHARACTER_COUNT:
            return False
        known_count = sum(
            not letter.translate(column.word_splitter).isspace() for letter in letters
        )
        if known_count >= _MIN_KNOWN_CHARACTER_FRACTION * len(letters):
            return True
        example = next(text for text in texts if not text.isascii())
        raise DataError(
            f"In {quote_value(column.name)}, most non-ASCII letters, as in {quote_value(example)}, "
            f"did not occur in training. {self._describe_guess()}."
        )

    def _describe_guess(self) -> str:
        return f"The encoding {self._encoding} is a guess: set or confirm it with --encoding"

    def _reject_unseen_texts(self, column: CategoricalColumn, texts: list[str]) -> None:
        categories = [category for category in column.categories if not category.isascii()]
        if is_legacy_encoding(self._encoding):
            remedy = self._describe_guess()
        # This file is certainly Unicode, so only the guess at fit can have garbled the same words.
        elif _mask_non_ascii(texts) & _mask_non_ascii(categories):
            remedy = (
                f"If the training file was not {self._training_encoding}, fit again with "
                f"--encoding; otherwise pass --encoding {self._encoding} here"
            )
        else:
            return
        raise DataError(
            f"In {quote_value(column.name)}, no non-ASCII value "
            f"({format_list(texts, _MAX_LISTED_VALUES)}) is among the model's categories "
            f"({format_list(categories, _MAX_LISTED_VALUES)}). {remedy}."
        )


def _mask_non_ascii(texts: list[str]) -> set[str]:
    return {NON_ASCII_PATTERN.sub("?", text) for text in texts}
