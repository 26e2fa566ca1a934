"""Function tools through which an agent reads and writes its memory."""
