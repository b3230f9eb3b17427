"""Recognisers, and the store of what they have embedded."""
