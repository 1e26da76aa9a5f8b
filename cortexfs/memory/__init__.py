"""Persistent memory: records, lessons, handoffs, their search index and memory packs.

A search is timed as a whole command, so the modules that it needs import nothing slow.
"""
