# Every rule that runs no network. readout_kd itself comes from the Python that runs Snakemake.
channels: [conda-forge]
dependencies:
  - python=3.11
  - filelock>=3.15
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - numpy>=2.0
  - pandas>=2.2
  - pillow>=11
  - pydantic>=2.9,<3
  - pyyaml>=6
  - requests>=2.32
  - scikit-learn>=1.5
  - scipy>=1.13
  - tqdm>=4.66
  - pip
  - pip:
      - gdown>=7
      - huggingface-hub>=1.0
      - mlxtend>=0.23
      - pyarrow>=17
      - safetensors>=0.4
