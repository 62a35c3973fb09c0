"""What defines the objective apart from the rows: the options, the features and the penalty."""
