"""The objective, the features, the summary of the rows, and the result types."""
