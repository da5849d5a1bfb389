import uuid
from typing import Any

import django.db.models.deletion
from django.conf import settings
from django.core.files.storage import default_storage
from django.db import migrations, models


def name_the_files(apps: Any, schema_editor: Any) -> None:
    series = apps.get_model("studies", "Series").objects.using(schema_editor.connection.alias)
    for pk, study_uuid, kind in list(series.values_list("pk", "study__uuid", "kind")):
        series.filter(pk=pk).update(file_name=f"studies/{study_uuid}/{kind}.voxels")


def gather_drafts(apps: Any, schema_editor: Any) -> None:
    """An examination that waits for a choice had a folder for each candidate. Now it has one."""
    database = schema_editor.connection.alias
    outcomes = apps.get_model("studies", "Outcome").objects.using(database)
    jobs = apps.get_model("jobs", "Job").objects.using(database)
    for outcome in outcomes.filter(drafts__isnull=False).distinct():
        drafts = list(outcome.drafts.order_by("series_number"))
        if outcome.state == "needs_choice":
            outcome.uuid = uuid.uuid4()
            outcome.save(update_fields=["uuid"])
            _copy_series(outcome, drafts)
        for draft in drafts:
            jobs.create(
                project_id=outcome.upload.project_id,
                name="studies.remove_folder",
                queue="cpu",
                arguments={"folder": f"studies/{draft.uuid}"},
            )


def _copy_series(outcome: Any, drafts: list[Any]) -> None:
    spare = drafts[-1].series_number
    for draft in drafts:
        facts = {
            "vendor": draft.vendor,
            "field_strength_t": draft.field_strength_t,
            "synthetic": draft.is_synthetic,
        }
        t2, *others = draft.stored_series
        numbered = list(enumerate(others, spare + 1))
        spare += len(others)
        contoured = {
            "description": draft.description,
            "fingerprint": draft.fingerprint,
            "source_grid": draft.source_grid,
            "sealed_identity": draft.sealed_identity,
            "companions": {fields["kind"]: number for number, fields in numbered},
        }
        for number, fields in [(draft.series_number, t2 | contoured), *numbered]:
            with default_storage.open(f"studies/{draft.uuid}/{fields['kind']}.voxels") as file:
                name = default_storage.save(f"studies/{outcome.uuid}/series-{number}.voxels", file)
            outcome.found_series.create(
                number=number,
                frame=drafts.index(draft),
                file_name=name,
                acquisition=facts,
                **{"source_grid": fields["grid"], "sealed_identity": b"", **fields},
            )


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0001_initial"),
        ("studies", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            "series", "file_name", models.CharField(default="", max_length=120), preserve_default=False
        ),
        migrations.AddField("series", "number", models.IntegerField(null=True)),
        migrations.AddField("upload", "sealed_file_name", models.BinaryField(default=b"")),
        migrations.AddField("upload", "contours_only", models.BooleanField(default=False)),
        migrations.AlterField(
            "upload",
            "sender",
            models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        # In two steps, so that the rows that exist get no value.
        migrations.AddField("outcome", "uuid", models.UUIDField(null=True)),
        migrations.AlterField("outcome", "uuid", models.UUIDField(default=uuid.uuid4, null=True)),
        migrations.CreateModel(
            name="FoundSeries",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("file_name", models.CharField(max_length=120)),
                ("grid", models.JSONField()),
                ("dtype", models.CharField(max_length=10)),
                ("format_version", models.PositiveSmallIntegerField()),
                ("number", models.IntegerField()),
                ("kind", models.CharField(max_length=20)),
                ("description", models.CharField(max_length=200)),
                ("acquisition", models.JSONField()),
                ("frame", models.PositiveIntegerField(default=0)),
                ("companions", models.JSONField(default=dict)),
                ("fingerprint", models.CharField(blank=True, db_index=True, max_length=64)),
                ("source_grid", models.JSONField()),
                ("sealed_identity", models.BinaryField()),
                ("outcome", models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, related_name="found_series", to="studies.outcome")),
                ("study", models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, related_name="found_series", to="studies.study")),
            ],
            options={"verbose_name_plural": "found series", "ordering": ["number"]},
        ),
        migrations.CreateModel(
            name="ContourUpload",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("input_position", models.PositiveIntegerField(default=0)),
                ("sealed_clues", models.BinaryField()),
                ("sealed_zip", models.BinaryField(default=b"")),
                ("problem", models.TextField(blank=True)),
                ("job", models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="jobs.job")),
                ("study", models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="studies.study")),
                ("upload", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="contours", to="studies.upload")),
            ],
        ),
        migrations.RunPython(name_the_files, migrations.RunPython.noop),
        migrations.RunPython(gather_drafts, migrations.RunPython.noop),
        # PostgreSQL alters no table while checks of its rows are pending.
        migrations.RunPython(lambda apps, editor: editor.connection.check_constraints(), migrations.RunPython.noop),
        migrations.DeleteModel("Draft"),
    ]
