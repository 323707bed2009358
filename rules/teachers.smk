TEACHER = Planned(f"{RESULTS}/teachers/{FOLD}/{{teacher}}/{{run}}/run.json")
SELECTION = Planned(f"{RESULTS}/teachers/{FOLD}/{{teacher}}/selected.json")
OUTPUTS = Planned(f"{RESULTS}/teacher_outputs/{FOLD}/{{teacher}}/{{stream}}.safetensors")


rule train_teacher:
    """run.json is written last, and lists the run's other files. A failed run has no model."""
    input:
        unpack(TEACHER.inputs),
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
        unpack(SELECTION.inputs),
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
    script:
        "../workflow/scripts/select_teacher.py"


rule teacher_outputs:
    input:
        unpack(OUTPUTS.inputs),
    output:
        outputs=temp(OUTPUTS.output),
    log:
        f"{LOGS}/teacher_outputs/{FOLD}/{{teacher}}/{{stream}}.log",
    priority: OUTPUTS.priority
    conda:
        "../envs/train.yaml"
    threads: training_threads
    resources:
        **training_resources(OUTPUTS),
    params:
        job=OUTPUTS.arguments,
    script:
        "../workflow/scripts/teacher_outputs.py"
