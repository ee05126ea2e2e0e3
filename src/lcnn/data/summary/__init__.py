"""The distribution of each training column, which a model stores instead of training rows."""
