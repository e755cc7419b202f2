"""Where labeled rows go: a file, a folder or a table in memory."""
