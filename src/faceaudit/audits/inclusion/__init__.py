"""The inclusion audit. ``audit`` is the recipe; the other modules are its steps."""
