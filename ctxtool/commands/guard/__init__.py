"""Protect coding agents' instruction files from damage."""
