"""What loops are made of: lanes, the dot product, memory by address, and ranking."""
