rule download:
    """Into resources/downloads/, which all experiments share."""
    output:
        temp(touch(DOWNLOAD.output)),
    log:
        f"{LOGS}/download/{{dataset}}.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=1000,
        runtime=600,
    script:
        "../workflow/scripts/download.py"


rule fetch_weights:
    """Into resources/weights/. It is a local rule, so that training jobs need no network."""
    output:
        temp(touch(WEIGHTS.output)),
    log:
        f"{LOGS}/weights/{{model}}.log",
    localrule: True
    conda:
        "../envs/train.yaml"
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        job=WEIGHTS.arguments,
    script:
        "../workflow/scripts/fetch_weights.py"


rule prepare:
    """Decode the images into resources/datasets/, and keep their description with the results."""
    input:
        download=IMAGES.needs(DOWNLOAD),
    output:
        description=IMAGES.output,
    log:
        f"{LOGS}/prepare/{{dataset}}.log",
    conda:
        "../envs/tools.yaml"
    threads: preparation_threads
    resources:
        **preparation_resources(IMAGES),
    params:
        job=IMAGES.arguments,
        config=settings,
    script:
        "../workflow/scripts/prepare.py"


rule contact_sheet:
    """A picture of the images, and a table that names the file behind each row."""
    input:
        description=IMAGES.output,
    output:
        sheet=report(f"{RESULTS}/data/{{dataset}}.png", category="Data"),
        rows=f"{RESULTS}/data/{{dataset}}.csv",
    log:
        f"{LOGS}/data/{{dataset}}.log",
    localrule: True
    conda:
        "../envs/train.yaml"
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        store=image_store,
    script:
        "../workflow/scripts/contact_sheet.py"


rule data:
    """Fetch, check and decode the datasets, write their table, and nothing more."""
    input:
        contact_sheets,
    log:
        f"{LOGS}/data.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        config=settings,
    script:
        "../workflow/scripts/dataset_table.py"
