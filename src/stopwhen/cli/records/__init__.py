"""Readers of rows in JSONL, JSON, CSV, TSV or text, as people really save them.

Where a file can be read in two ways, or is broken, the answer is an error that names the line.
"""

from stopwhen.cli.records.reader import open_text, read_records
from stopwhen.cli.records.record import FileError, Record, as_text, fold
from stopwhen.cli.records.spool import spool

__all__ = ["FileError", "Record", "as_text", "fold", "open_text", "read_records", "spool"]
