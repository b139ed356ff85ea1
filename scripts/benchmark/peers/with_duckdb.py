"""The built-in jobs in DuckDB."""

import duckdb

from benchmark.peers import arguments

LINES = """read_csv($input0, columns = {'line': 'VARCHAR'}, header = false, auto_detect = false,
                    delim = '\t', quote = '', escape = '')"""
TSV = "HEADER false, DELIMITER '\t', QUOTE ''"

QUERIES = {
    # Counting tokens first runs the regular expression once for each distinct token.
    "wordcount": rf"""
        WITH tokens AS (SELECT unnest(string_split(line, ' ')) AS token FROM {LINES}),
             counts AS (SELECT token, count(*) AS n FROM tokens GROUP BY token),
             words AS (SELECT unnest(regexp_extract_all(lower(token), '\pL[\pL'']*')) AS word, n
                       FROM counts)
        SELECT word, sum(n) FROM words GROUP BY word ORDER BY word""",
    "sort": f"SELECT line FROM {LINES} ORDER BY line",
    "sort-key": "SELECT * FROM read_csv($input0) ORDER BY ts",
    "aggregate-user": """
        SELECT "user", count(*), sum(bytes) FROM read_csv($input0) GROUP BY 1 ORDER BY 1""",
    "aggregate-page": """
        SELECT page, count(*), sum(bytes) FROM read_csv($input0) GROUP BY 1 ORDER BY 1""",
    "tpch-flags": """
        SELECT l_returnflag, l_linestatus, count(*), sum(l_quantity), sum(l_extendedprice)
        FROM read_csv($input0, types = {'l_extendedprice': 'DECIMAL(15,2)'})
        GROUP BY 1, 2 ORDER BY 1, 2""",
    "tpch-days": """
        SELECT l_shipdate, count(*), sum(l_extendedprice) FROM read_parquet($input0)
        GROUP BY 1 ORDER BY 1""",
    "join": """
        SELECT * FROM read_csv($input0) AS visits JOIN read_csv($input1) AS users USING ("user")
        ORDER BY 1""",
}


def main() -> None:
    task, output, scratch, cores, memory_mib, inputs = arguments()
    settings = {"threads": cores, "memory_limit": f"{memory_mib}MiB", "temp_directory": scratch}
    layout = "HEADER true" if task == "sort-key" else TSV
    paths = {f"input{number}": path for number, path in enumerate(inputs)}
    with duckdb.connect(config=settings) as database:
        statement = f"COPY ({QUERIES[task]}) TO $output (FORMAT csv, {layout})"
        database.execute(statement, paths | {"output": output})


if __name__ == "__main__":
    main()
