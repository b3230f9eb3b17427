"""1:1 verification: how often are two pictures wrongly matched, or not, and for whom?"""
