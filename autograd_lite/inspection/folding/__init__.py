"""Groups the entries of a graph into folds within folds, and chooses which to open so that a picture stays readable."""
