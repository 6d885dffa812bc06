"""The JSON Schema for editors. `python -m ares_kernel.policy.schema` prints what data/ares.schema.json must hold."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from ares_kernel.policy.model import Policy


class _AsPeopleWrite(GenerateJsonSchema):
    def tuple_schema(self, schema: Any) -> dict[str, Any]:
        """One entry may stand where a list is meant."""
        many = super().tuple_schema(schema)
        return {"anyOf": [many, many["items"]]}

    def int_schema(self, schema: Any) -> dict[str, Any]:
        return {"anyOf": [super().int_schema(schema), {"type": "string", "pattern": r"^\d+$"}]}

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """A key with no value counts as left out."""
        return {"anyOf": [self.generate_inner(schema["schema"]), {"type": "null"}]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    schema = Policy.model_json_schema(schema_generator=_AsPeopleWrite)
    return json.dumps({"$schema": GenerateJsonSchema.schema_dialect, **schema}, indent=1) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
