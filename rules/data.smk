DOWNLOAD = Planned("resources/downloads/{dataset}/source.json")
STORE = Planned("resources/datasets/{dataset}/{size}px/dataset.json")
DESCRIPTION = Planned(f"{RESULTS}/data/{{dataset}}.json")


rule download:
    input:
        unpack(DOWNLOAD.inputs),
    output:
        receipt=DOWNLOAD.output,
    log:
        "resources/logs/download/{dataset}.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=1000,
        runtime=600,
    script:
        "../workflow/scripts/download.py"


rule fetch_weights:
    """A local rule, so that training jobs need no network."""
    output:
        weights="resources/weights/{model}.safetensors",
    log:
        "resources/logs/weights/{model}.log",
    localrule: True
    conda:
        "../envs/train.yaml"
    resources:
        mem_mb=4000,
        runtime=60,
    script:
        "../workflow/scripts/fetch_weights.py"


rule prepare:
    input:
        unpack(STORE.inputs),
    output:
        description=STORE.output,
    log:
        "resources/logs/prepare/{dataset}/{size}px.log",
    conda:
        "../envs/tools.yaml"
    threads: preparation_threads
    resources:
        **preparation_resources(STORE),
    params:
        job=STORE.arguments,
    script:
        "../workflow/scripts/prepare.py"


rule describe:
    """Keep a dataset's description with the results, beside a picture of its images."""
    input:
        unpack(DESCRIPTION.inputs),
    output:
        description=DESCRIPTION.output,
        sheet=report(f"{RESULTS}/data/{{dataset}}.png", category="Data"),
    log:
        f"{LOGS}/data/{{dataset}}.log",
    localrule: True
    conda:
        "../envs/train.yaml"
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        job=DESCRIPTION.arguments,
    script:
        "../workflow/scripts/describe.py"
