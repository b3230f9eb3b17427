"""Searches of a gallery: how often is the system wrong, and for whom? (NPL 2022)"""
