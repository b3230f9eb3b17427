"""Seeded studies with planted effects, for the demo, tests and benchmarks."""
