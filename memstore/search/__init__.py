"""Finding records by their words and their meaning. Every file that this keeps is derived from the log."""
