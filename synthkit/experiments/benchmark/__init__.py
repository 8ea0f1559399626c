"""Scoring detectors under a recipe's grid of conditions."""

from synthkit.experiments.benchmark.comparison import METRICS
from synthkit.experiments.benchmark.job import benchmark, export_clips
from synthkit.experiments.benchmark.systems import Answer, Function, Tables

__all__ = ["METRICS", "Answer", "Function", "Tables", "benchmark", "export_clips"]
