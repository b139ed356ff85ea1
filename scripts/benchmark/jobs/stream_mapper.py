"""The mapper of a Hadoop Streaming word count."""

import sys

for line in sys.stdin.buffer:
    if words := line.lower().split():
        sys.stdout.buffer.write(b"\t1\n".join(words) + b"\t1\n")
