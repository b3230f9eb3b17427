"""A saved result as a page, figures and a terminal summary."""
