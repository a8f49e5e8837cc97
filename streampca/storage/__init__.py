"""Files that streampca writes: their stamps, safe publishing, and the model format."""
