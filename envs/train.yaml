# Every rule that imports torch. readout_kd itself comes from the Python that runs Snakemake.
channels: [conda-forge]
dependencies:
  - python=3.14
  - filelock>=3.15.1
  - matplotlib-base>=3.9
  - numpy>=2.4.5
  - pillow>=11.3
  - tqdm>=4.66
  - pip
  # Conda would install a CPU build on a login node, which has no GPU.
  - pip:
      - huggingface-hub>=1.27
      - onnx>=1.17
      - onnx-ir>=0.1.16
      - onnxruntime>=1.20
      - onnxscript>=0.6
      - pillow-heif>=1.1
      - safetensors>=0.4
      - timm>=1.0.21,<2
      - torch>=2.11,<3
      - torchvision>=0.26
      - urllib3>=2.6.3
