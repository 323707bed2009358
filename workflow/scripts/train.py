import json
from pathlib import Path

from readout_kd.batches.store import ImageStore
from readout_kd.plan.selection import selected_record
from readout_kd.spec.settings import RunSpec
from readout_kd.util.gpus import claim_gpu
from readout_kd.util.progress import job_log
from readout_kd.util.startup import quick_imports

with job_log(snakemake.log[0]), claim_gpu(wanted=snakemake.resources.gpu > 0):
    with quick_imports():
        from readout_kd.train.run import train_run

    job = json.loads(snakemake.params.job)
    inputs = {name: Path(paths[0]) for name, paths in snakemake.input.items()}
    train_run(
        RunSpec.from_dict(job["spec"]),
        ImageStore(inputs["store"].parent),
        Path(snakemake.output.record).parent,
        weights=Path(job["weights"]) if job["weights"] else None,
        teacher=selected_record(inputs["selection"]) if "selection" in inputs else None,
        teacher_outputs=inputs.get("teacher_outputs"),
        fingerprints=job["fingerprints"],
    )
