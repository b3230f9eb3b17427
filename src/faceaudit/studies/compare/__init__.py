"""Saved results side by side: which system, version or use does better?"""
