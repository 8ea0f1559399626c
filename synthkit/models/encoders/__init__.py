"""Pretrained encoders as front ends: `transformers` models, ONNX files, and the user's own code."""
