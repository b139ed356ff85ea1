"""What happens to pairs inside a task: collecting, combining, grouping and reducing."""
