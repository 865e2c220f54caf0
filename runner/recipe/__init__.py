"""From YAML text to a checked plan, keeping the place of every value."""
