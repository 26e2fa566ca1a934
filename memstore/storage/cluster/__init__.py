"""A store that many machines share: the log in PostgreSQL, and the segments in S3."""
