"""Plans a job as tasks, runs them inside the memory budget, and publishes the result."""
