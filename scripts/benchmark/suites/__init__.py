"""The suites: each module lists its ``WORKLOADS``."""
