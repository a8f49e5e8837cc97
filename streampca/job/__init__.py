"""Jobs: reading their settings, running them, and summing up what they did."""
