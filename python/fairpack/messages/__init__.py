"""Helpers for the text of errors, warnings and reports."""
