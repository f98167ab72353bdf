"""CSV: finds the table in a file, reads its columns as models, and writes tables."""
