"""Indexes that leave rows out where the database can, and building one beside a running site."""

from typing import Any

from django.db import migrations, models


class SparseIndex(models.Index):
    """Leaves out the rows whose first nullable column is empty, where the database can.

    Given a `condition`, Django would create no index at all on MySQL.
    """

    def create_sql(self, model: Any, schema_editor: Any, *args: Any, **kwargs: Any) -> Any:
        nullable = next(name for name in self.fields if model._meta.get_field(name).null)
        is_filled = models.Q((f"{nullable}__isnull", False))
        can_leave_out = schema_editor.connection.features.supports_partial_indexes
        index = models.Index(
            fields=self.fields, name=self.name, condition=is_filled if can_leave_out else None
        )
        return index.create_sql(model, schema_editor, *args, **kwargs)


class PendingIndex(models.Index):
    """Holds only pending jobs on PostgreSQL, where an update of a row writes to all its indexes."""

    def create_sql(self, model: Any, schema_editor: Any, *args: Any, **kwargs: Any) -> Any:
        index = models.Index(fields=self.fields, name=self.name)
        if schema_editor.connection.vendor == "postgresql":
            # The planner drops a test that the condition implies. If `status` were still the first
            # column, it would then scan the whole index.
            fields = [name for name in self.fields if name != "status"]
            index = models.Index(
                fields=fields, name=self.name, condition=models.Q(status="pending")
            )
        return index.create_sql(model, schema_editor, *args, **kwargs)


class UniqueSparseIndex(SparseIndex):
    """Not a UniqueConstraint, which MySQL omits if it has a condition, and SQLite adds by copying
    the table if it has none."""

    def create_sql(self, *args: Any, **kwargs: Any) -> Any:
        statement = super().create_sql(*args, **kwargs)
        statement.template = statement.template.replace("CREATE INDEX", "CREATE UNIQUE INDEX")
        return statement


class BuildIndex(migrations.AddIndex):
    """Adds an index, or replaces the one of that name, in a migration that is not atomic.

    On PostgreSQL, writes go on meanwhile. It can run again after an interruption, which may have
    left the index built or half built.
    """

    def state_forwards(self, app_label: str, state: Any) -> None:
        state.remove_index(app_label, self.model_name_lower, self.index.name)
        super().state_forwards(app_label, state)

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        connection = schema_editor.connection
        before, model = (
            each.apps.get_model(app_label, self.model_name) for each in (from_state, to_state)
        )
        old, new = map(self._index_of, (before, model))
        is_same = (
            old
            and new
            and str(old.create_sql(model, schema_editor))
            == str(new.create_sql(model, schema_editor))
        )
        if is_same or not self.allow_migrate_model(connection.alias, model):
            return
        # Not in a transaction, such as that in which django-tenants makes a schema's empty tables.
        is_concurrent = connection.vendor == "postgresql" and connection.get_autocommit()
        options = {"concurrently": True} if is_concurrent else {}
        if old if schema_editor.collect_sql else self._exists(connection, model):
            # On MySQL, `remove_index` would add another index for a foreign key.
            schema_editor.execute(self.index.remove_sql(model, schema_editor, **options))
        if new:
            schema_editor.add_index(model, new, **options)

    database_backwards = database_forwards

    def _index_of(self, model: Any) -> Any:
        return next((each for each in model._meta.indexes if each.name == self.index.name), None)

    def _exists(self, connection: Any, model: Any) -> bool:
        with connection.cursor() as cursor:
            found = connection.introspection.get_constraints(cursor, model._meta.db_table)
        return self.index.name in found
