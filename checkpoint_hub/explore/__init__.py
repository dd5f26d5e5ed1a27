"""Looking at checkpoints: the tree, statistics, differences, graphs and code, as text and as HTML."""
