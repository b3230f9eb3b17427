"""Can faces in head scans be recognised, and does removing them work? (Schwarz 2019)"""
