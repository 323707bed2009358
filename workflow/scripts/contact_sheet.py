from pathlib import Path

from readout_kd.batches.store import ImageStore, read_description
from readout_kd.spec.settings import Augmentation
from readout_kd.util.progress import job_log
from readout_kd.util.startup import quick_imports

with quick_imports():
    from readout_kd.batches.contact_sheet import draw_contact_sheet

with job_log(snakemake.log[0]):
    augment = Augmentation(**read_description(Path(snakemake.input.description))["augment"])
    images = ImageStore(Path(snakemake.params.store))
    draw_contact_sheet(images, augment, Path(snakemake.output.sheet))
    images.write_rows(Path(snakemake.output.rows))
