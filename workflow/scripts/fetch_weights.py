from readout_kd.spec.clip_models import is_clip
from readout_kd.spec.paths import WEIGHTS, pretrained_weights
from readout_kd.util.files import exclusive
from readout_kd.util.progress import job_log
from readout_kd.util.startup import quick_imports

with quick_imports():
    from readout_kd.networks.clip import fetch_clip
    from readout_kd.networks.weights import fetch_pretrained

model = snakemake.params.job["model"]
# Another experiment may be fetching them too.
with job_log(snakemake.log[0]), exclusive(WEIGHTS / ".locks" / snakemake.wildcards.model):
    if is_clip(model):
        fetch_clip(model)
    else:
        fetch_pretrained(model, pretrained_weights(model))
