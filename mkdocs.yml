site_name: lcnn
site_description: Low Complexity Neural Networks
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks:
  - docs/mkdocs_hooks.py
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /results/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
            heading_level: 3
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Overview: index.md
  - Tutorials:
      - First model: tutorial.md
      - Churn service: churn-tutorial.md
  - Tables:
      - tables.md
      - command-line.md
      - reading-tables.md
      - validation.md
      - text.md
      - decisions.md
  - Evaluation:
      - report.md
      - explanations.md
      - bounds.md
  - Deployment:
      - small-models.md
      - export.md
      - drift.md
  - PyTorch:
      - pytorch.md
      - images.md
  - Results:
      - benchmarks.md
      - benchmarks-training.md
      - benchmarks-prediction.md
      - benchmarks-text.md
      - benchmarks-decisions.md
      - benchmarks-pytorch.md
      - paper.md
  - Reference:
      - api.md
      - method.md
      - model-format.md
      - architecture.md
