"""The case table: its columns, and reading and writing it."""
