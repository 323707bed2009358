from readout_kd.datasets.builtin import DIGITS
from readout_kd.datasets.download import download
from readout_kd.plan.datasets import RECEIPT, is_downloaded
from readout_kd.spec.paths import DOWNLOADS
from readout_kd.util.files import exclusive
from readout_kd.util.progress import job_log

name = snakemake.wildcards.dataset
# Another experiment may be fetching it too.
with job_log(snakemake.log[0]), exclusive(DOWNLOADS / ".locks" / name):
    if name == DIGITS or not is_downloaded(DOWNLOADS / name):
        download(name, DOWNLOADS / name / RECEIPT)
