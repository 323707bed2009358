import json
from pathlib import Path

from readout_kd.artifacts import write_json
from readout_kd.data.contact_sheet import draw_contact_sheet
from readout_kd.data.store import Store, read_description
from readout_kd.progress import job_log
from readout_kd.settings import Augmentation

with job_log(snakemake.log[0]):
    stored = Path(snakemake.input.store[0])
    shown = json.loads(snakemake.params.job)
    augment = Augmentation(**shown["augment"])
    draw_contact_sheet(Store(stored.parent), augment, Path(snakemake.output.sheet))
    write_json(Path(snakemake.output.description), read_description(stored) | shown)
