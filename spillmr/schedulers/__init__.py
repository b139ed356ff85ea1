"""Who runs a phase's tasks, and ends them."""
