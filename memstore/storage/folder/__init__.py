"""The hot log of a store in a folder: one SQLite file, shared by threads and processes."""
