"""Recipes: their schema, and loading them from YAML."""

from synthkit.recipe.loading import RecipeLike, built_in_recipes, load_recipe
from synthkit.recipe.schema import Recipe

__all__ = ["Recipe", "RecipeLike", "built_in_recipes", "load_recipe"]
