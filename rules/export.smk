rule choose_model:
    """A final model's run and its temperature, from the predictions of the held-out folds."""
    input:
        images=CHOICE.needs(IMAGES),
        teachers=CHOICE.needs(TEACHER),
        selections=CHOICE.needs(SELECTION),
        students=CHOICE.needs(STUDENT),
    output:
        choice=temp(CHOICE.output),
    log:
        f"{LOGS}/export/{{student}}.choice.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        job=CHOICE.arguments,
        config=settings,
    script:
        "../workflow/scripts/choose_model.py"


rule export_model:
    input:
        images=EXPORT.needs(IMAGES),
        trials=EXPORT.needs(STUDENT),
        choice=EXPORT.needs(CHOICE),
    output:
        weights=f"{RESULTS}/export/{{student}}/model.safetensors",
        onnx=f"{RESULTS}/export/{{student}}/model.onnx",
        config=EXPORT.output,
    log:
        f"{LOGS}/export/{{student}}.log",
    conda:
        "../envs/train.yaml"
    resources:
        **export_resources(),
    params:
        job=EXPORT.arguments,
    script:
        "../workflow/scripts/export.py"


rule model_card:
    """It quotes other runs' scores, so it is redone whenever the report is."""
    input:
        scores=f"{RESULTS}/summary/runs.csv",
        model=rules.export_model.output,
    output:
        card=f"{RESULTS}/export/{{student}}/README.md",
    log:
        f"{LOGS}/export/{{student}}.card.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        config=settings,
    script:
        "../workflow/scripts/model_card.py"
