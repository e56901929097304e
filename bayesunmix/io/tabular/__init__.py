"""Readers of CSV files and other text formats."""
