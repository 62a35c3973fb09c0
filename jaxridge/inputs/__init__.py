"""From users' arrays and data frames to checked, encoded rows."""
