"""What the YOLO family shares, and its three output layers with their losses and decoding."""
