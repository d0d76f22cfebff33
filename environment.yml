name: jaxtutor
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget>=0.9
  - filelock>=3.12
  - huggingface_hub>=0.34
  - ipywidgets>=8.1
  - jax>=0.10
  - jaxlib>=0.10
  - jaxtyping>=0.3
  - jupyterlab>=4.4
  - jupytext>=1.17
  - matplotlib-base>=3.9
  - nbformat>=5.10
  - nbval>=0.11
  - numpy>=2
  - openpyxl>=3.1
  - optax>=0.2.6
  - psutil>=5.9
  - safetensors>=0.6.1
  - tokenizers>=0.22,<1
  - tqdm>=4.66
  - pip
  - pip:
      - . # pip also brings treescope, Orbax and the sandbox's libraries, which conda-forge lacks or has too old
