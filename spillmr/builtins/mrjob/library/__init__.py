"""What an mrjob file imports, under mrjob's names. Each module stands in for its namesake."""
