"""Benchmarks. Each measures the product and its peers in one run, and reports their ratio."""
