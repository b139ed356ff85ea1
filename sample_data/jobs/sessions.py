"""A secondary sort: each visitor's requests reach the reducer in time order.

spillmr run sample_data/jobs/sessions.py sample_data/access.log --gap-minutes 30
"""

from datetime import datetime, timedelta
from typing import NamedTuple

import spillmr


class Session(NamedTuple):
    start: datetime
    seconds: int
    requests: int


class Sessions(spillmr.Job):
    """Each visitor's sessions, from a web log. A long pause ends a session."""

    gap_minutes: int = 30

    sort_values = True

    def mapper(self, path, line):
        visitor = line.split()[0]
        stamp = line[line.index("[") + 1 : line.index("]")]
        yield visitor, datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z")

    def reducer(self, visitor, times):
        gap = timedelta(minutes=self.gap_minutes)
        start = last = next(times)
        requests = 1
        for time in times:
            if time - last > gap:
                yield visitor, Session(start, int((last - start).total_seconds()), requests)
                start, requests = time, 0
            last, requests = time, requests + 1
        yield visitor, Session(start, int((last - start).total_seconds()), requests)
