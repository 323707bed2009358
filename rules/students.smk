rule train_student:
    input:
        images=STUDENT.needs(IMAGES),
        weights=STUDENT.needs(WEIGHTS),
        selection=STUDENT.needs(SELECTION),
        # Snakemake deletes a temporary file only if it knows who reads it.
        teacher_outputs=STUDENT.needs(TEACHER_OUTPUTS, even_if_current=True),
    output:
        record=STUDENT.output,
    log:
        f"{LOGS}/students/{FOLD}/{{run}}.log",
    priority: STUDENT.priority
    conda:
        "../envs/train.yaml"
    threads: training_threads
    resources:
        **training_resources(STUDENT),
    params:
        job=STUDENT.arguments,
    script:
        "../workflow/scripts/train.py"
