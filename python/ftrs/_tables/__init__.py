"""Reads and copies tables: CSV, TSV, JSON, Parquet, xlsx, plain text and data frames."""
