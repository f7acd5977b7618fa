"""Files in and out: cells, delimited text, Parquet and atomic writes."""
