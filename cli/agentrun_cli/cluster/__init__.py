"""Runs on a cluster, through its API server."""
