"""The first schema. Databases have been made from this file, so it must not change."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, DateTime, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None

_INDEXES = {
    "time": ["ended"],
    "object": ["object_name", "ended"],
    "governor": ["governor", "ended"],
    "failure": ["failed", "ended"],
    "name": ["name", "ended"],
}


def _columns(names: str, kind: Any, *, key: bool = False) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, primary_key=key) for name in names.split()]


def upgrade() -> None:
    time = DateTime(timezone=True)
    op.create_table(
        "anarchy_records",
        *_columns("id", Text, key=True),
        *_columns("namespace type resource object_namespace object_name object_uid governor", Text),
        *_columns("name action title trigger requested_by pod outcome message", Text),
        Column("governor_generation", BigInteger),
        *_columns("attempt", Integer),
        *_columns("failed", Boolean),
        *_columns("started ended", time),
    )
    for name, columns in _INDEXES.items():
        op.create_index(f"anarchy_records_by_{name}", "anarchy_records", ["namespace", *columns])
    op.create_table(
        "anarchy_logs",
        *_columns("id", Text, key=True),
        *_columns("ansible_run output", LargeBinary),
        *_columns("output_length", BigInteger),
    )
    for table, own_key in (("anarchy_outcome_hours", ""), ("anarchy_task_days", "task")):
        op.create_table(
            table,
            *_columns("namespace resource governor", Text, key=True),
            *_columns("period", time, key=True),
            *_columns(own_key, Text, key=True),
            *_columns("failed", Boolean, key=True),
            *_columns("played", BigInteger),
            *_columns("seconds longest", Double),
        )
