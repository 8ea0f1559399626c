"""Detectors: front ends, networks, post-processing, inference and export. They need PyTorch."""
