rule train_teacher:
    """run.json is written last, and lists the run's other files. A failed run has no model."""
    input:
        images=TEACHER.needs(IMAGES),
        weights=TEACHER.needs(WEIGHTS),
    output:
        record=TEACHER.output,
    log:
        f"{LOGS}/teachers/{FOLD}/{{teacher}}/{{run}}.log",
    priority: TEACHER.priority
    conda:
        "../envs/train.yaml"
    threads: training_threads
    resources:
        **training_resources(TEACHER),
    params:
        job=TEACHER.arguments,
    script:
        "../workflow/scripts/train.py"


rule select_teacher:
    """An ordinary rule and not a checkpoint, so that a dry run shows every job."""
    input:
        candidates=SELECTION.needs(TEACHER),
    output:
        selection=SELECTION.output,
    log:
        f"{LOGS}/teachers/{FOLD}/{{teacher}}.log",
    priority: SELECTION.priority
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=500,
        runtime=5,
    params:
        job=SELECTION.arguments,
        keep_unselected=experiment.resources.keep_unselected,
    script:
        "../workflow/scripts/select_teacher.py"


rule teacher_outputs:
    input:
        images=TEACHER_OUTPUTS.needs(IMAGES),
        selection=TEACHER_OUTPUTS.needs(SELECTION),
    output:
        outputs=temp(TEACHER_OUTPUTS.output),
    log:
        f"{LOGS}/teacher_outputs/{FOLD}/{{teacher}}/{{stream}}.log",
    priority: TEACHER_OUTPUTS.priority
    conda:
        "../envs/train.yaml"
    threads: training_threads
    resources:
        **training_resources(TEACHER_OUTPUTS),
    params:
        job=TEACHER_OUTPUTS.arguments,
    script:
        "../workflow/scripts/teacher_outputs.py"
