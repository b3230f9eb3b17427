"""Sizing a study before it is run."""
