"""The built-in jobs on Polars' streaming engine. It runs without a memory limit."""

from collections.abc import Callable

import polars as pl

from benchmark.peers import arguments


def lines(path: str) -> pl.LazyFrame:
    schema = {"line": pl.String}
    return pl.scan_csv(path, has_header=False, separator="\t", quote_char=None, schema=schema)


def wordcount(path: str) -> pl.LazyFrame:
    """Counting tokens first runs the regular expression once for each distinct token."""
    tokens = lines(path).select(token=pl.col("line").str.split(" ")).explode("token")
    word = pl.col("token").str.to_lowercase().str.extract_all(r"\pL[\pL']*")
    words = tokens.group_by("token").len().select("len", word=word).explode("word").drop_nulls()
    return words.group_by("word").agg(pl.col("len").sum()).sort("word")


def totals(table: pl.LazyFrame, keys: list[str], *summed: str) -> pl.LazyFrame:
    return table.group_by(keys).agg(pl.len(), pl.col(summed).sum()).sort(keys)


def tpch_flags(path: str) -> pl.LazyFrame:
    table = pl.scan_csv(path, schema_overrides={"l_extendedprice": pl.Decimal(15, 2)})
    return totals(table, ["l_returnflag", "l_linestatus"], "l_quantity", "l_extendedprice")


QUERIES: dict[str, Callable[..., pl.LazyFrame]] = {
    "wordcount": wordcount,
    "sort": lambda path: lines(path).sort("line"),
    "sort-key": lambda path: pl.scan_csv(path).sort("ts"),
    "aggregate-user": lambda path: totals(pl.scan_csv(path), ["user"], "bytes"),
    "aggregate-page": lambda path: totals(pl.scan_csv(path), ["page"], "bytes"),
    "tpch-flags": tpch_flags,
    "tpch-days": lambda path: totals(pl.scan_parquet(path), ["l_shipdate"], "l_extendedprice"),
    "join": lambda left, right: pl.scan_csv(left).join(pl.scan_csv(right), "user").sort("user"),
}


def main() -> None:
    task, output, _, _, _, inputs = arguments()
    as_csv = task == "sort-key"
    QUERIES[task](*inputs).sink_csv(
        output,
        include_header=as_csv,
        separator="," if as_csv else "\t",
        quote_style="never",
        engine="streaming",
    )


if __name__ == "__main__":
    main()
