"""Tasks: functions from a small description to files."""
