"""The base class and the field types of the workflow format."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

TEXT_TAG, MAP_TAG = "<text>", "<map>"  # pydantic puts these in the location of an error


def wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def accept_shorthand(key: str, accepted_types: Any) -> BeforeValidator:
    """Build a validator that expands a string to the map `{key: string}`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value, accepted_types)


NOT_EMPTY = Field(min_length=1)
Text = Annotated[str, Field(pattern=r"\S")]
Names = Annotated[list[Text], BeforeValidator(wrap_in_list, json_schema_input_type=list[str] | str)]
NonEmptyNames = Annotated[list[Text], NOT_EMPTY, BeforeValidator(wrap_in_list, json_schema_input_type=list[str] | str)]
Count = Annotated[int, Field(ge=1, strict=True)]
CountUpTo100 = Annotated[int, Field(ge=1, le=100, strict=True)]
type TextOr[T] = Annotated[
    Annotated[Text, Tag(TEXT_TAG)] | Annotated[T, Tag(MAP_TAG)],
    Discriminator(lambda value: MAP_TAG if isinstance(value, dict | BaseModel) else TEXT_TAG),
]


class WorkflowPart(BaseModel):
    # Building is deferred so that it happens once, for Workflow, and not for each nested model.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """Treat a null key, e.g. one whose lines are all commented out, as absent. Only `equals: null` means null."""
        if not isinstance(data, dict):
            return data
        optional_keys = cls.model_fields.keys() - {"equals"}
        return {key: value for key, value in data.items() if value is not None or key not in optional_keys}

    def _require_fields(self, *names: str, exactly_one: bool = False) -> Self:
        set_fields = self.model_fields_set.intersection(names)
        if not set_fields or (exactly_one and len(set_fields) > 1):
            field_names = ", ".join(name.rstrip("_") for name in names)
            raise ValueError(f"needs {'exactly' if exactly_one else 'at least'} one of {field_names}")
        return self
