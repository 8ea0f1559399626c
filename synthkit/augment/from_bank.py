"""What the transforms that draw on recordings share."""

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar

import orjson
from pydantic import BeforeValidator

from synthkit.augment.base import Context, Transform
from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankSettings, BankUse, Role, Selection
from synthkit.errors import Key, SettingError, SynthkitError
from synthkit.runtime.workers import Workers
from synthkit.settings import as_text


def as_json(part_of_plan: object) -> Any:
    """As it will be read back from a stored plan."""
    return orjson.loads(orjson.dumps(part_of_plan))


def _as_name(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else as_text(value)


BankOrPath = Annotated[str, BeforeValidator(_as_name)]


class FromBank(Transform, Selection):
    role: ClassVar[Role]
    bank: BankOrPath | None = None
    """The bank's name under `banks`. In plain Python, a folder or a file."""

    def uses(self, key: Key) -> list[BankUse]:
        return [BankUse(self, self.role, key)] if self.bank else []

    def catalog(self, context: Context) -> Catalog | None:
        """The recipe's banks or, outside a recipe, the one folder."""
        if not self.bank or (context.catalog and self.bank in context.catalog.banks):
            return context.catalog
        return context.resource(self, "catalog", lambda: self._open(str(self.bank), context.split))

    def _open(self, bank: str, split: str) -> Catalog:
        path = Path(bank).expanduser()
        place = {"path": path.parent, "include": path.name} if path.is_file() else {"path": path}
        try:
            catalog = Catalog(
                {bank: BankSettings.model_validate(place | {"split": "shared"})},
                self.uses(()),
                [split],
                Workers(),
            )
        except SettingError as error:
            raise SynthkitError(f"{self.name}: {error.cause}") from None
        catalog.refuse_unusable()
        return catalog
