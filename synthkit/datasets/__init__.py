"""Sources of clips: made from a recipe, read from a dataset, or cut from your own recordings."""

import lazy_loader

# The stub beside this file lists the names. Each is loaded on first use, so no job pays for another's imports.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
