"""Runs on this machine: the CLI opens the journal itself, and plays the operator's part."""
