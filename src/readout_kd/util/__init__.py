"""Plumbing that knows nothing about experiments."""
