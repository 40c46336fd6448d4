"""The script that Alembic runs for each of its commands."""

from alembic import context

from anarchy_operator.history.migrations import VERSION_TABLE

# Alembic loads it under this name.
if __name__ == "env_py":
    context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
    context.run_migrations()
