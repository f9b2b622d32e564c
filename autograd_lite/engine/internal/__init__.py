"""What the textbook algorithm leaves out: storage and views, fast paths, exact zeros, lifetimes and debugging."""
