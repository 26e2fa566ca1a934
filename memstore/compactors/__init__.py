"""Rolling events into chunks, and chunks into hourly, daily and session summaries."""
