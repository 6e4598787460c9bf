"""The operator: it admits runs through their queues, gives them pods, and says why each one ended."""
