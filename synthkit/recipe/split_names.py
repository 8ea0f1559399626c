"""`validate` and `validation` name one split. A recipe's `splits` decides which is used, and the rest follows it."""

from collections.abc import Collection
from typing import Any

from synthkit.banks.settings import SplitSettings

VALIDATE, VALIDATION = "validate", "validation"
_OTHER = {VALIDATE: VALIDATION, VALIDATION: VALIDATE}


def spelled_as_in(splits: Collection[str], split: str) -> str:
    """A split's name as `splits` has it. If they have both names, those are two splits."""
    return other if (other := _OTHER.get(split, split)) in splits and split not in splits else split


def _keys_respelled(splits: Collection[str], by_split: dict[str, Any]) -> dict[str, Any]:
    if VALIDATE in by_split and VALIDATION in by_split:
        return by_split
    return {spelled_as_in(splits, split): value for split, value in by_split.items()}


def respelled(splits: Collection[str], section: str, value: Any) -> Any:
    """A validated section of a recipe, with the splits that it names spelled as in `splits`."""

    def with_split(settings: Any) -> Any:
        if isinstance(split := settings.split, SplitSettings):
            data = _keys_respelled(splits, split.model_dump(exclude_unset=True))
            data |= {key: _keys_respelled(splits, own) for key, own in data.items() if isinstance(own, dict)}
            split = SplitSettings.model_validate(data)
        else:
            split = spelled_as_in(splits, split)
        return settings if split == settings.split else settings.model_copy(update={"split": split})

    if section == "augment":
        named = value.splits and tuple(spelled_as_in(splits, split) for split in value.splits)
        return value if named == value.splits else value.model_copy(update={"splits": named})
    if section == "benchmark":
        return value and with_split(value)
    return {name: with_split(settings) for name, settings in value.items()}
