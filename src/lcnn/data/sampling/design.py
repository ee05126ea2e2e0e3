"""The validation design: which rows depend on each other, and how to split them.

Rows of one entity, duplicates of one row, and rows of one period form a group. Some groups are held
out whole, so their rows are novel to the network that predicts them. The rows of the other groups
are held out one by one, so they recur. Model selection scores both kinds, and each gives its own
estimate.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.duplicates import DuplicateAnalysis, find_duplicates, find_first_rows
from lcnn.data.sampling.entities import find_entities, has_constant_labels
from lcnn.data.sampling.masking import (
    ColumnMask,
    apply_masks,
    draw_mask_selection,
    list_date_masks,
)
from lcnn.data.sampling.splitting import Fold, encode_groups, separate_ungrouped_rows
from lcnn.data.sampling.time_order import (
    assign_periods,
    create_forward_folds,
    find_time_column,
    has_row_order_shift,
    is_sorted_by_feature,
    parse_timestamps,
)
from lcnn.data.sampling.validation_summary import ValidationSummary

# The fraction of groups that are held out whole. It is higher for groups that numbers or dates
# identify, because a network that fits their recurring rows is less accurate on the others.
_BALANCED_NOVEL_FRACTION, _HIGH_NOVEL_FRACTION = 0.5, 0.9
# With fewer groups than this, half of them would give too noisy an estimate.
_MIN_BALANCED_GROUP_COUNT = 20
# Detected groups are used if this fraction of the rows have a class with this many groups.
_MIN_HELD_OUT_FRACTION, _MIN_GROUPS_PER_CLASS = 0.75, 3
# Fewer periods cannot fill the folds, so only the forward folds respect them.
_MIN_PERIOD_COUNT = 8


@dataclass(frozen=True)
class ValidationDesign:
    """The dependence between the rows of a table. An absent array means that there is none.

    Attributes
    ----------
    summary : ValidationSummary
    duplicates : DuplicateAnalysis
    masks : list of ColumnMask
        The ids and dates that training hides at random.
    groups : ndarray of int, or None
        Each row's entity, distinct row or, if neither recurs, period.
    fold_groups : ndarray of int, or None
        What a split keeps together: `groups` for the novel rows, and single rows otherwise.
    novel_weights : ndarray of float, or None
        Each row's weight in the estimate for novel rows. It is 0 for a recurring row.
    times : ndarray of float, or None
        Each row's time, or NaN if it is unknown.
    """

    summary: ValidationSummary
    duplicates: DuplicateAnalysis
    masks: list[ColumnMask]
    groups: np.ndarray | None = None
    fold_groups: np.ndarray | None = None
    novel_weights: np.ndarray | None = None
    times: np.ndarray | None = None

    @property
    def recurring_groups(self) -> np.ndarray | None:
        """`groups`, unless they are only periods."""
        summary = self.summary
        has_groups = summary.has_groups or summary.entity_column or summary.duplicate_fraction
        return self.groups if has_groups else None

    @property
    def distinct_weights(self) -> np.ndarray | None:
        """Row weights with which each distinct row counts once, if `groups` are duplicates."""
        if self.groups is None or not self.summary.duplicate_fraction:
            return None
        if self.duplicates.are_copies:
            return np.bincount(find_first_rows(self.groups), minlength=len(self.groups)) * 1.0
        return 1 / np.bincount(self.groups)[self.groups]

    def discount_repeats(self, weights: np.ndarray | None, labels: np.ndarray) -> np.ndarray | None:
        """Return training weights with which each independent label counts once.

        Repeating a label adds no information, and makes a network overfit. So a copy gets a weight
        of 0, and the rows of an entity with one label share a weight. The classes keep their total
        weights, unless the only repeats are accidental copies.
        """
        duplicates, discounted = self.duplicates, weights
        keeps_class_totals = duplicates.is_oversampled
        if duplicates.are_copies and not self.summary.has_custom_splits:
            assert duplicates.groups is not None
            means = np.bincount(duplicates.groups, weights) / np.bincount(duplicates.groups)
            discounted = np.zeros(len(labels))
            discounted[find_first_rows(duplicates.groups)] = means
        groups = self.groups
        if (
            groups is not None
            and self.summary.entity_column
            and has_constant_labels(groups, labels)
        ):
            discounted = np.ones(len(labels)) if discounted is None else discounted
            discounted = discounted / np.bincount(groups, discounted > 0).clip(1)[groups]
            keeps_class_totals = True
        if discounted is None or discounted is weights:
            return weights
        if keeps_class_totals:
            totals = np.bincount(labels, discounted).clip(1e-12)
            discounted *= (np.bincount(labels, weights) / totals)[labels]
        return discounted / discounted.mean()

    def find_copy_rows(self) -> np.ndarray:
        """Return the indices of the copies, if `groups` are distinct rows with their copies."""
        weights = self.distinct_weights
        return np.empty(0, np.intp) if weights is None else np.flatnonzero(weights == 0)

    def find_recurring_rows(self, folds: list[Fold]) -> np.ndarray | None:
        """Return a mask of the test rows whose group is among their fold's training rows."""
        if self.groups is None:
            return None
        is_recurring = np.zeros(len(self.groups), bool)
        for train_rows, test_rows in folds:
            is_recurring[test_rows] = np.isin(self.groups[test_rows], self.groups[train_rows])
        return is_recurring

    def mask_rows(self, rows: ParsedRows) -> ParsedRows | None:
        """Return `rows` with random subsets of `masks` applied, or None if there are no masks."""
        if not self.masks:
            return None
        is_masked = draw_mask_selection(len(self.masks), len(rows), np.random.default_rng(0))
        return apply_masks(rows, self.masks, is_masked)

    def mask_dates(self, rows: ParsedRows, is_later: np.ndarray | None = None) -> ParsedRows:
        """Return `rows` as if the dates of all, or of those that `is_later` marks, were later."""
        masks = [mask for mask in self.masks if mask.numeric_features]
        is_masked = None if is_later is None else np.tile(is_later, (len(masks), 1))
        return apply_masks(rows, masks, is_masked)

    def find_later_rows(self, fold: Fold) -> np.ndarray:
        """Return a mask of the test rows of `fold` that stand for later dates."""
        if self.times is None:
            return np.zeros(len(fold.test_rows), bool)
        is_later = self.times[fold.test_rows] > np.fmax.reduce(self.times[fold.train_rows])
        if self.novel_weights is not None:
            is_later |= self.novel_weights[fold.test_rows] > 0
        return is_later

    def create_forward_folds(self, labels: np.ndarray) -> list[Fold]:
        """Return the folds that test later rows, or no folds if the rows have no time order."""
        if self.times is None or self.summary.has_custom_splits:
            return []
        return create_forward_folds(self.times, labels, self.recurring_groups)

    def detect_row_order(
        self, schema: Schema, rows: ParsedRows, labels: np.ndarray, oof_proba: np.ndarray
    ) -> ValidationDesign:
        """Return this design, ordered by row index if the labels or the errors shift along it."""
        if self.times is not None or self.summary.has_custom_splits:
            return self
        # The rows of a group have similar errors without any shift, so one row stands for each.
        # First rows favor large groups, and random rows favor appended ones, so both must agree.
        selections = [np.arange(len(labels))]
        if self.groups is not None:
            order = np.random.default_rng(0).permutation(len(labels))
            random_rows = order[find_first_rows(self.groups[order])]
            selections = [np.sort(find_first_rows(self.groups)), np.sort(random_rows)]

        def has_shift(proba: np.ndarray | None) -> bool:
            return all(has_row_order_shift(rows, labels, proba, indices) for indices in selections)

        if not (
            has_shift(oof_proba) or (has_shift(None) and not is_sorted_by_feature(schema, rows))
        ):
            return self
        summary = self.summary._replace(time_order="rows")
        return replace(self, summary=summary, times=np.arange(len(labels), dtype=float))


def create_design(
    schema: Schema,
    rows: ParsedRows,
    labels: np.ndarray,
    *,
    groups: Any = None,
    timestamps: Any = None,
    has_custom_splits: bool = False,
    sample_weight: np.ndarray | None = None,
) -> ValidationDesign:
    """Detect the dependence between `rows`. `groups` and `timestamps` override the detection."""
    duplicates = find_duplicates(rows, labels)
    if duplicates.groups is not None and not _can_hold_out(duplicates.groups, labels):
        duplicates = DuplicateAnalysis()
    groups = encode_groups(groups, len(labels))
    if duplicates.are_copies and not _can_drop_copies(duplicates, labels, groups, sample_weight):
        duplicates = duplicates._replace(are_copies=False)
    group_codes = duplicates.groups
    selection = slice(None) if group_codes is None else find_first_rows(group_codes)
    distinct_rows = rows if group_codes is None else rows.take_rows(selection)
    distinct_labels = labels[selection]
    entity, id_masks = find_entities(schema, distinct_rows, distinct_labels)
    masks = [*list_date_masks(schema), *id_masks]
    summary, novel_fraction = ValidationSummary(), _BALANCED_NOVEL_FRACTION
    if groups is not None:
        group_codes, novel_fraction = groups, 1.0
        summary = ValidationSummary(has_groups=True)
    elif entity and _can_hold_out(
        entity_codes := separate_ungrouped_rows(entity.codes), distinct_labels
    ):
        group_codes = entity_codes if group_codes is None else entity_codes[group_codes]
        summary = ValidationSummary(entity_column=schema.columns[entity.column_index].name)
        if entity.column_index not in schema.categorical_feature_sources:
            novel_fraction = _HIGH_NOVEL_FRACTION
    elif group_codes is not None:
        summary = ValidationSummary(duplicate_fraction=1 - len(distinct_rows) / len(labels))
    if duplicates.are_copies:
        novel_fraction = max(novel_fraction, _HIGH_NOVEL_FRACTION) if summary.entity_column else 1.0

    times = None
    if timestamps is not None:
        times = parse_timestamps(timestamps, len(labels))
        summary = summary._replace(time_order="timestamps")
    elif (time_index := find_time_column(schema, distinct_rows, distinct_labels)) is not None:
        times = rows.numbers[:, schema.numeric_feature_sources.index(time_index)]
        summary = summary._replace(time_order="column", time_column=schema.columns[time_index].name)
    if has_custom_splits:
        summary = ValidationSummary(has_custom_splits=True)
        return ValidationDesign(summary, duplicates, masks, group_codes, group_codes, times=times)
    if group_codes is None and times is not None:
        periods = assign_periods(times)
        if periods.max() + 1 >= _MIN_PERIOD_COUNT:
            group_codes, novel_fraction = separate_ungrouped_rows(periods), _HIGH_NOVEL_FRACTION
    if group_codes is None:
        return ValidationDesign(summary, duplicates, masks, times=times)
    fold_groups, novel_weights = _select_novel_groups(group_codes, labels, novel_fraction)
    design = ValidationDesign(
        summary, duplicates, masks, group_codes, fold_groups, novel_weights, times
    )
    if (distinct_weights := design.distinct_weights) is not None:
        novel_weights *= distinct_weights
    return design


def _can_hold_out(groups: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether most rows have a class with enough groups to both train and test on."""
    class_count = int(labels.max()) + 1
    pair_labels = np.unique(groups * class_count + labels) % class_count
    return bool(
        np.mean(np.bincount(pair_labels)[labels] >= _MIN_GROUPS_PER_CLASS) >= _MIN_HELD_OUT_FRACTION
    )


def _can_drop_copies(
    duplicates: DuplicateAnalysis,
    labels: np.ndarray,
    groups: np.ndarray | None,
    sample_weight: np.ndarray | None,
) -> bool:
    """Return whether the first row of each duplicate group can replace its copies.

    It cannot if `sample_weight` excludes it but not a copy, or if the first rows are in too few of
    the caller's `groups` to fill the folds.
    """
    assert duplicates.groups is not None
    first_rows = find_first_rows(duplicates.groups)
    if sample_weight is not None:
        is_excluded = sample_weight[first_rows] == 0
        if sample_weight[is_excluded[duplicates.groups]].any():
            return False
    return groups is None or _can_hold_out(groups[first_rows], labels[first_rows])


def _select_novel_groups(
    groups: np.ndarray, labels: np.ndarray, fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fold groups and the novel weights, for `fraction` of the groups held out whole.

    A group of one row is always novel, so the weights are inverse selection probabilities.
    """
    sizes, first_labels = np.bincount(groups), labels[np.unique(groups, return_index=True)[1]]
    recurring = np.random.default_rng(0).permutation(np.flatnonzero(sizes > 1))
    if len(recurring) < _MIN_BALANCED_GROUP_COUNT:
        fraction = max(fraction, _HIGH_NOVEL_FRACTION)
    # Systematic sampling gives both kinds of group the same classes and sizes.
    recurring = recurring[np.lexsort((sizes[recurring], first_labels[recurring]))]
    is_novel = np.diff(np.ceil(np.arange(len(recurring) + 1) * fraction - 1e-9)) > 0
    weights = np.ones(len(sizes))
    weights[recurring] = is_novel / fraction
    if fraction == 1:
        return groups, weights[groups]
    return separate_ungrouped_rows(np.where(weights[groups] > 0, groups, -1)), weights[groups]
