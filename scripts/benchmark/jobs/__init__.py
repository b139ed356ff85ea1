"""The spillmr jobs that the suites run."""
