"""Decide what is out of date, run it, and publish the results."""
