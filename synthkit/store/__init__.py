"""A dataset on disk: its layout, its index, and writing it in parts."""
