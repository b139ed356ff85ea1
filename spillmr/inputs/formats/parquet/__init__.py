"""Reading a Parquet row group in bounded memory.

Arrow decodes the data, but holds a page and a dictionary of every column that it reads, and makes
a batch of as many rows as it is asked for, whatever they weigh. So the page headers are read first:

- `weights` bounds what any range of rows can weigh, which sizes each read.
- `row_groups` reads columns whose pages do not fit together in *lanes*, through scratch.
- `unpacking` rewrites a column whose pages do not fit at all, so that none need be held.

`fetching` holds a remote file's chunks while they are read, so that each is asked for once.
`stored_types` and `raw_values` change the footer that Arrow is given, to read some types otherwise.

A *leaf* is a stored column of scalars, of which a struct or a map has several. A *chunk* is a
leaf's pages in one row group.
"""
