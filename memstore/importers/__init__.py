"""Reading transcripts into the log."""
