"""The JSON Schema for editors. `python -m ares_kernel.policy.schema` prints data/ares.schema.json."""

import json

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from ares_kernel.policy.model import CellPolicy, Policy
from ares_kernel.util.models import adapter


class _AsPeopleWrite(GenerateJsonSchema):
    """Extends the schema with the short forms that the policy reader accepts."""

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        """A single entry is accepted in place of a list."""
        many = super().tuple_schema(schema)
        return {"anyOf": [many, many["items"]]}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {"anyOf": [super().int_schema(schema), {"type": "string", "pattern": r"^\d+$"}]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """A key with no value counts as omitted."""
        return {"anyOf": [self.generate_inner(schema["schema"]), {"type": "null"}]}

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        """A section is described by its key. Only a whole policy keeps its class's docstring."""
        described = super().dataclass_schema(schema)
        if not issubclass(schema["cls"], CellPolicy):
            described.pop("description", None)
        return described

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_text() -> str:
    schema = adapter(Policy).json_schema(schema_generator=_AsPeopleWrite)
    return json.dumps({"$schema": GenerateJsonSchema.schema_dialect, **schema}, indent=1) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
