import json
from pathlib import Path

from readout_kd.batches.contact_sheet import draw_contact_sheet
from readout_kd.batches.store import ImageStore, read_description
from readout_kd.spec.settings import Augmentation
from readout_kd.util.files import write_json
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]):
    stored = Path(snakemake.input.store[0])
    shown = json.loads(snakemake.params.job)
    augment = Augmentation(**shown["augment"])
    draw_contact_sheet(ImageStore(stored.parent), augment, Path(snakemake.output.sheet))
    write_json(Path(snakemake.output.description), read_description(stored) | shown)
