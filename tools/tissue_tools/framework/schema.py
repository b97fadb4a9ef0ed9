"""JSON schemas, restricted to the subset that every MCP host supports."""

from typing import Any, override

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


class _UntitledSchemaGenerator(GenerateJsonSchema):
    """Omits titles, which repeat the names and cost tokens."""

    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    @override
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        json_schema = super().model_schema(schema)
        json_schema.pop("title", None)
        return json_schema


class _NonNullableSchemaGenerator(_UntitledSchemaGenerator):
    """Describes an optional X as X, because hosts strip `anyOf [X, null]` and leave no type."""

    @override
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    @override
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        json_schema = super().default_schema(schema)
        if json_schema.get("default") is None:
            json_schema.pop("default", None)
        return json_schema


def build_input_schema(arguments_model: type[BaseModel]) -> dict[str, Any]:
    """Return the JSON schema of a tool's arguments, without titles, null types or null defaults."""
    return arguments_model.model_json_schema(schema_generator=_NonNullableSchemaGenerator)


def build_output_schema(result_model: type[BaseModel]) -> dict[str, Any]:
    """Return the JSON schema of a tool's serialised result, without titles."""
    return result_model.model_json_schema(schema_generator=_UntitledSchemaGenerator, mode="serialization")
