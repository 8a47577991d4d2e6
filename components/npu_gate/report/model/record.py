"""The base of every record in a report."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, defer_build=True, populate_by_name=True, serialize_by_alias=True, protected_namespaces=()
    )
