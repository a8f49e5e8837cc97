"""The mathematics. Nothing here imports storage or a scheduler."""
