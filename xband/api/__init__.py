"""The labelled functions: check the call, unpack the data, run, label the result."""
