"""Import other programs' memory as records.

Each format is a module with one function that finds its folder, and one that imports its items.
"""
