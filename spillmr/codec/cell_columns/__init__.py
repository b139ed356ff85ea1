"""`spillmr.codec.cells` for columns of any Arrow type: the same text, vectorised, and back."""

from spillmr.codec.cell_columns.numbers import with_point
from spillmr.codec.cell_columns.parsing import parse_column, parse_literals
from spillmr.codec.cell_columns.shapes import (
    can_spell,
    scalar_shape,
    shape_of,
    token_of,
    type_of,
    type_of_shape,
)
from spillmr.codec.cell_columns.spelling import json_literals, spell_column
from spillmr.codec.cell_columns.text import (
    change_rows,
    in_quotes,
    json_escaped,
    json_string,
    replace_all,
)

__all__ = [
    "can_spell",
    "change_rows",
    "in_quotes",
    "json_escaped",
    "json_literals",
    "json_string",
    "parse_column",
    "parse_literals",
    "replace_all",
    "scalar_shape",
    "shape_of",
    "spell_column",
    "token_of",
    "type_of",
    "type_of_shape",
    "with_point",
]
