"""One reader for each trace format. Each turns one record into one `SpanData`."""
