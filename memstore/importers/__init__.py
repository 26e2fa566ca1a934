"""Reading files of messages into the log."""
