# Every rule that imports torch. readout_kd itself comes from the Python that runs Snakemake.
channels: [conda-forge]
dependencies:
  - python=3.11
  - filelock>=3.15
  - matplotlib-base>=3.9
  - numpy>=2.0
  - pillow>=11
  - tqdm>=4.66
  - pip
  # Conda would install a CPU build on a login node, which has no GPU.
  - pip:
      - onnx-ir>=0.1.12
      - onnxruntime>=1.20
      - onnxscript>=0.5
      - safetensors>=0.4
      - timm>=1.0.20,<2
      - torch>=2.11,<3
      - torchvision>=0.26
