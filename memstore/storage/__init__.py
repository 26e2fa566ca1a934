"""The log: a hot database in front of sealed Parquet segments."""
