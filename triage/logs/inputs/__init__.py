"""Input readers: files, streams, log service records, and the samples in existing tickets."""
