"""The speech work: one folder for each op, beside the parts that they share."""
