"""From paths to splits, and from splits to batches of records."""
