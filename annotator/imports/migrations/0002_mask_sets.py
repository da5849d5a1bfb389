import uuid

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("imports", "0001_initial"),
        ("jobs", "0001_initial"),
        ("studies", "0002_found_series"),
    ]

    operations = [
        # Its rows are previews for a page that is open at the time, and hold no one's work.
        migrations.DeleteModel("PendingMask"),
        migrations.CreateModel(
            name="MaskSet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("sealed_traits", models.BinaryField()),
                ("sealed_labels", models.BinaryField()),
                ("sealed_decision", models.BinaryField(default=b"")),
                ("job", models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="jobs.job")),
                ("upload", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="mask_sets", to="studies.upload")),
            ],
        ),
        migrations.CreateModel(
            name="PendingMask",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uuid", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("sealed_labels", models.BinaryField()),
                ("regions_npz", models.BinaryField()),
                ("problem", models.TextField(blank=True)),
                ("file", models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name="mask", to="studies.contourupload")),
                ("mask_set", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="masks", to="imports.maskset")),
                ("study", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="studies.study")),
            ],
            options={"ordering": ["study_id"]},
        ),
    ]
