"""The tools that spillmr is compared with.

A peer in Python is a module run as ``MODULE TASK OUTPUT SCRATCH CORES MEMORY_MIB INPUT...``. It
writes one sorted file or, like spillmr, a directory of parts that are each sorted.
"""

import os
import sys
from typing import NamedTuple


class Arguments(NamedTuple):
    task: str
    output: str
    scratch: str
    cores: int
    memory_mib: int
    inputs: list[str]


def arguments() -> Arguments:
    task, output, scratch, cores, memory_mib, *inputs = sys.argv[1:]
    os.environ["TMPDIR"] = scratch
    return Arguments(task, output, scratch, int(cores), int(memory_mib), inputs)
