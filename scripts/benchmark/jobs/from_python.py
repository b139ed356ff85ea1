"""Run a job through ``spillmr.run``: ``from_python JOB INPUT PARAMETERS OPTIONS``.

JOB is ``module:name`` or a built-in's name. The last two are JSON objects: keyword arguments for
the job and for ``run``.
"""

import json
import pkgutil
import sys

import spillmr

BUILT_INS = {
    "wordcount": "spillmr.builtins:WordCount",
    "sort": "spillmr.builtins:Sort",
    "aggregate": "spillmr.builtins:Aggregate",
    "streaming": "spillmr.builtins:Streaming",
}

if __name__ == "__main__":
    name, source, parameters, options = sys.argv[1:]
    found = pkgutil.resolve_name(BUILT_INS.get(name, name))
    job = found(**json.loads(parameters)) if isinstance(found, type) else found
    spillmr.run(job, source, **json.loads(options))
