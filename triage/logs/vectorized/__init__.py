"""Counts the events of a large log without parsing most of it, with the same result as the line reader.

Log lines repeat except for their values. `reader` processes each block of lines in four steps.

Step 1: mask the values of the entire block at once, which gives a masked line for each line (`block`, `value_tokens`).

Step 2: parse one line per masked line to learn its format: stream, features and timestamp position (`line_formats`).
The join rules then split the block into segments that can be parsed independently (`segmented_block`, `segments`).

Step 3: parse one segment per sequence of formats, substituting values to learn which are significant (`sensitivity`).
Segments with equal significant values contain the same events (`segment_cache`, `ignore`).

Step 4: count the events (`counts`) by the minute of their timestamp (`timestamps`).

This package has no rules for specific formats, levels or masks. Importing its modules imports numpy.
"""
