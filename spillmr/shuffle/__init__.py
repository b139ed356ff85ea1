"""Combine, sort, spill and merge rows of key bytes. Knows nothing of jobs or the command line."""
