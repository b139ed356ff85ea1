"""From blocks of bytes to records, for each format."""
