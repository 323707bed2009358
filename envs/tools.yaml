# Every rule that runs no network. readout_kd itself comes from the Python that runs Snakemake.
channels: [conda-forge]
dependencies:
  - python=3.11
  - filelock>=3.15.1
  - jinja2>=3.1.2
  - matplotlib-base>=3.9
  - numpy>=2.4.5
  - pandas>=2.3.3
  - pillow>=11.3
  - pydantic>=2.11,<3
  - requests>=2.32.2
  - scikit-learn>=1.5
  - scipy>=1.15
  - tqdm>=4.66
  - pip
  - pip:
      - gdown>=7
      - huggingface-hub>=1.27
      - imagehash>=4.3
      - mlxtend>=0.23
      - pillow-heif>=1.1
      - pyarrow>=17
      - pylatexenc>=2.10
      - ruamel.yaml>=0.18.10
      - safetensors>=0.4
      - tabulate>=0.10
      - urllib3>=2.6.3
