"""Published totals: what do so many errors in so many attempts show?"""
