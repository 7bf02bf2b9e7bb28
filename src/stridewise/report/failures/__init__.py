"""What is written about one failure: its explanation, its script, its draft and its files."""
