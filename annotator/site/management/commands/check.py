"""`check`, which works before the first start too."""

from typing import Any

from django.core.management.commands import check


class Command(check.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        # Django would otherwise connect to the database, which may not exist yet.
        super().handle(*args, **options | {"databases": options["databases"] or []})
