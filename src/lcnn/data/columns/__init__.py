"""Column types: one class per type, each implementing `ColumnType`."""
