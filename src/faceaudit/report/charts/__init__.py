"""Panels, described as plain data, painted by matplotlib.

Importing matplotlib takes about as long as a small audit. So ``panels`` does without it, and
``background`` can leave ``painting`` to a second process, which imports little else.
"""
