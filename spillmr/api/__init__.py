"""Starting a run: from Python, and on behalf of the command line."""
