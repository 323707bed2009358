from pathlib import Path

from readout_kd.util.progress import job_log
from readout_kd.util.startup import quick_imports

with job_log(snakemake.log[0]):
    with quick_imports():
        from readout_kd.deploy.export import export_best

    folder = Path(snakemake.output.onnx).parent
    export_best(map(Path, snakemake.input.trials), snakemake.params.origins, folder)
