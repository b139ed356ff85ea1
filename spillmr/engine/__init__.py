"""A whole run: compiling the job, running its stages and publishing the result."""
