rule export_model:
    input:
        trials=EXPORT.needs(STUDENT),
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
