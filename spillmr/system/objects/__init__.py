"""Object stores and web servers. `store` is the way in; `urls` is all that a local job imports."""

forking_process: int | None = None
"""The process that will fork workers, and so must leave its requests to a `helper`."""
REQUEST_THREADS = "spillmr-request"
"""How the names begin of the threads that make them in any other."""
