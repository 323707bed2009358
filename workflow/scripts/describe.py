import json
import shutil
from pathlib import Path

from readout_kd.data.contact_sheet import draw_contact_sheet
from readout_kd.data.store import Store
from readout_kd.progress import job_log
from readout_kd.settings import Augmentation

with job_log(snakemake.log[0]):
    stored = Path(snakemake.input.store[0])
    augment = Augmentation(**json.loads(snakemake.params.job)["augment"])
    draw_contact_sheet(Store(stored.parent), augment, Path(snakemake.output.sheet))
    shutil.copyfile(stored, snakemake.output.description)
