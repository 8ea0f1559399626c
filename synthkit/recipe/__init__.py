"""Recipes: their schema, and loading them from YAML."""

import lazy_loader

# The stub beside this file lists the names. A model needs only the presets, and starts sooner without the rest.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
