"""Clips as sequences: made from a recipe, written to disk, and read back."""

from synthkit.datasets.generation import generate
from synthkit.datasets.reader import Dataset
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.store.summary import Summary

__all__ = ["Dataset", "Soundscapes", "Summary", "generate"]
