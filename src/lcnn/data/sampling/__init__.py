"""Row selection: folds, validation splits, subsamples and duplicate detection."""
