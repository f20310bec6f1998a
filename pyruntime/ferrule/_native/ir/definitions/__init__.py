"""The rows of the table of primitives, by family. `ir/table.py` says what each part means."""
