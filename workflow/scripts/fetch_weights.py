from readout_kd.networks.weights import fetch_pretrained
from readout_kd.spec.paths import WEIGHTS, pretrained_weights
from readout_kd.util.files import exclusive
from readout_kd.util.progress import job_log

model = snakemake.wildcards.model
# Another experiment may be fetching them too.
with job_log(snakemake.log[0]), exclusive(WEIGHTS / ".locks" / model):
    fetch_pretrained(model, pretrained_weights(model))
