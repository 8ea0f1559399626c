"""The recipe key `columns`. It stands apart so that reading a table does not import Pydantic."""

from typing import Annotated

from pydantic import AfterValidator

from synthkit.formats.columns import ColumnMap
from synthkit.settings import Name, OneOrMore


def _usable(given: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    ColumnMap(given)
    return given


ColumnsSetting = Annotated[dict[str, OneOrMore[Name]], AfterValidator(_usable)]
