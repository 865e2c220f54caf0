"""The speech work: one folder for each op, beside the parts that they share."""

from voxrecipe.ops import telemetry

telemetry.opt_out()  # Before any op can import a library.
