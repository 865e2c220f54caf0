"""One module for each way of listing clips. Each turns a `Scan` into rows."""
