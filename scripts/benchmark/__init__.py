"""The benchmark behind ``scripts/bench.py``.

``suites`` says what is measured, ``data`` makes the inputs, and ``jobs`` and ``peers`` hold the
programs that are timed. Every program runs as a process of its own.

The measuring process imports neither numpy nor pyarrow: PSS divides a shared page among the
processes that map it, so it would take a share of their libraries off the programs it measures.
"""
