"""Limits on files and batch runs."""

#: Lines of titles and notes that may stand above the header of a CSV or TSV file.
MAX_ROWS_ABOVE_HEADER = 50

#: Finished rows that a batch run holds while an earlier one is still running. Then it waits.
MAX_ROWS_AHEAD = 1024

#: Faulty rows that a batch run lists before it refuses the file; the rest are counted.
MAX_FAULTS_LISTED = 10

#: Rows at the top of a file in which `scan` looks for the field that holds the outputs.
MAX_ROWS_SAMPLED = 200

#: Characters in a cell of `--table`, which is as many as Excel holds. A longer text is cut.
MAX_CELL_LENGTH = 32_767
