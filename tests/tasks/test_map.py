"""What a mapper is given of a table's rows, and is told when it asks for more."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spillmr
from spillmr.errors import InputError, JobError
from tests.running import rows_of, write

ROW = {"Region": "north", "units": "3", "note": "x"}


@pytest.fixture(params=["csv", "parquet"])
def table(request):
    if request.param == "csv":
        return write("in.csv", "Region,units,note\nnorth,3,x\n")
    pq.write_table(pa.Table.from_pylist([ROW]), "in.parquet")
    return "in.parquet"


def results(table, **members):
    job = type("Asking", (spillmr.Job,), {"input_format": table.split(".")[1], **members})
    return rows_of(job, table, scheduler="sequential")


def test_a_mapper_sees_every_cell_that_it_can_ask_for(table):
    def some(self, path, row):
        yield row["Region"], row.get("absent", 0)

    def none(self, path, row):
        yield "rows", 1

    def every(self, path, row):
        yield row["Region"], ",".join(row)

    assert results(table, mapper=some) == [("north", 0)]
    assert results(table, mapper=none) == [("rows", 1)]
    assert results(table, mapper=every) == [("north", "Region,units,note")]


@pytest.mark.parametrize("form", ["mapper", "map_batch"])
def test_asking_for_an_absent_column_lists_those_of_the_file(table, form):
    def asking(self, path, row):
        yield row["units"], row["price"]

    with pytest.raises(JobError, match="no column 'price'; its columns are: 'Region', 'units', 'n"):
        results(table, **{form: asking})


def test_a_key_that_another_dict_lacks_is_not_blamed_on_the_file(table):
    def mapper(self, path, row):
        yield row["note"], {}["units"]

    with pytest.raises(JobError, match=r"KeyError: 'units'$"):
        results(table, mapper=mapper)


def test_declared_columns_are_checked_even_if_the_mapper_never_looks_them_up():
    def declaring(**columns):
        return {"": spillmr.Input("csv", columns=columns)}

    def units(self, path, row):
        yield "units", row["units"]

    def none(self, path, row):
        yield "rows", 1

    table = write("in.csv", "Region,units,note\nnorth,3,x\n")
    assert results(table, mapper=units, inputs=declaring(note=str, units=int)) == [("units", 3)]
    assert results(table, mapper=none, inputs=declaring(note=str)) == [("rows", 1)]
    with pytest.raises(InputError, match=r"line 2.*note"):
        results(table, mapper=units, inputs=declaring(Region=str, note=int, units=int))
    with pytest.raises(InputError, match="no column 'price'"):
        results(table, mapper=units, inputs=declaring(price=str, units=int))
    with pytest.raises(JobError, match="its columns are: 'note', 'Region'"):
        results(table, mapper=units, inputs=declaring(note=str, Region=str))
