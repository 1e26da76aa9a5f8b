"""Add and remove model providers, and store their keys."""
