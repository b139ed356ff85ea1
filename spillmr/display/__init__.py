"""What a person sees: progress, summaries, statistics and tables."""
