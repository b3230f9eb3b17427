"""Does a model recognise the people that it was trained on better? (Dulhanty and Wong 2020)"""
