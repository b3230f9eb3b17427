"""Transactions to estimates and comparisons, and the saved result."""
