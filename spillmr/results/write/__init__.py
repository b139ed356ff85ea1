"""Writing parts and single files."""
