from .loading import RecipeLike as RecipeLike
from .loading import built_in_recipes as built_in_recipes
from .loading import load_recipe as load_recipe
from .schema import Recipe as Recipe
