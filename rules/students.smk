STUDENT = Planned(f"{RESULTS}/students/{FOLD}/{{run}}/run.json")


rule train_student:
    input:
        unpack(STUDENT.inputs),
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
