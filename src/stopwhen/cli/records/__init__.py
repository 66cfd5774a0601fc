"""Readers of rows in JSONL, JSON, CSV, TSV or text, as people really save them.

Where a file can be read in two ways, or is broken, the answer is an error that names the line.
"""

from stopwhen.cli.records.reader import read_records
from stopwhen.cli.records.record import FileError, Record, fold

__all__ = ["FileError", "Record", "fold", "read_records"]
