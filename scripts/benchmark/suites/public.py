"""The same contests on data that others designed, with money, dates and quoted cells."""

from benchmark.data import Dataset
from benchmark.harness import Workload, job
from benchmark.suites.headline import DATABASES, MILLION, Contest

SCALE_FACTOR_1 = 6 * MILLION


def aggregate(name: str, about: str, arguments: str, packing: str) -> Contest:
    inputs = (Dataset("lineitem", SCALE_FACTOR_1, packing),)
    command = ("aggregate", *arguments.split())
    return Contest(name, about, name, command, inputs, DATABASES, {("duckdb",): 1})


CONTESTS = [
    aggregate(
        "tpch-flags",
        "aggregate, TPC-H CSV, 4 groups",
        "--by l_returnflag,l_linestatus --count --sum l_quantity --sum l_extendedprice",
        "plain",
    ),
    aggregate(
        "tpch-days",
        "aggregate, TPC-H Parquet, by day",
        "--by l_shipdate --count --sum l_extendedprice",
        "parquet",
    ),
    Contest(
        "python-money",
        "Python sum of Decimals, 2M TPC-H rows",
        task="money",
        arguments=(job("headline", "Money"),),
        inputs=(Dataset("lineitem", 2 * MILLION),),
        peers=("dampr", "pool"),
        targets={("dampr",): 1, ("pool",): 1},
    ),
    Contest(
        "python-words-pool",
        "Python word count, 100 MB, against a script",
        task="words",
        arguments=(job("headline", "WordCount"),),
        inputs=(Dataset("english", 100 * MILLION),),
        peers=("pool",),
        targets={("pool",): 1},
    ),
]
WORKLOADS = [Workload(contest.name, contest.about, contest.run) for contest in CONTESTS]
