"""The journal: the one authority on what each run has done, and on how it ended."""
