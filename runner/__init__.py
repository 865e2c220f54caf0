"""Recipe -> plan -> run -> record."""
