"""Reads nodes, jobs and settings from TOML, JSON, YAML and CSV files."""
