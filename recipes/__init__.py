"""The shipped recipes and their sample corpus, which `voxrecipe init` copies."""
