"""The model client: one attempt at a request, and what real servers answer, in one shape."""
