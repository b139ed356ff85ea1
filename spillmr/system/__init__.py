"""The machine: files, scratch, processes and the memory budget."""
