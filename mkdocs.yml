site_name: bayesunmix
site_description: Bayesian spectral unmixing with credible intervals
strict: true
use_directory_urls: false  # so that the pages also open from a local directory
exclude_docs: |
  /*.py
  __pycache__/
hooks: [docs/hooks.py]
validation: { omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn }

theme:
  name: material
  font: false  # nothing is loaded from another host
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette: { primary: blue grey }

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            extensions: [docs/hooks.py:MathMarkupConverter]
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Getting started: index.md
  - Recipes:
      - Fractional cover: recipe-cover.md
      - Urban fractions: recipe-urban.md
      - Laboratory mixtures: recipe-laboratory.md
  - Using it:
      - Choosing a model: choosing.md
      - Reading the uncertainty: uncertainty.md
      - The verdict: diagnostics.md
      - Totals over regions: totals.md
      - Comparing fits: comparison.md
      - The report and plots: report.md
      - Large scenes: large-scenes.md
      - Command line: command-line.md
      - Python: python.md
  - Inputs:
      - Files: files.md
      - Satellite products: products.md
      - xarray, HDF5 and Zarr: xarray.md
      - Tables: tables.md
      - Bands and units: bands.md
  - Methods:
      - Overview: methods.md
      - FCA: fca.md
      - Library mismatch: mismatch.md
      - Quadrature: quadrature.md
      - Blind unmixing: blind.md
      - Spatial context: context.md
      - FCA as published: paper.md
      - NMF: nmf.md
      - Gaussian-process field: field.md
      - Interpolation: interpolation.md
      - Superpixels: superpixels.md
  - Evidence:
      - Benchmark results: figures.md
      - Tuning data: tuning.md
      - Ablation: ablation.md
      - Running the benchmarks: benchmarks.md
  - Notebooks:
      - notebooks/1-first-unmixing.md
      - notebooks/2-three-models.md
      - notebooks/3-uncertainty.md
      - notebooks/4-extending-a-model.md
      - notebooks/5-soil-texture.md
      - Figures from the papers: gallery.md
  - Reference:
      - API reference: reference.md
      - Result format: result-format.md
      - Glossary: glossary.md
      - Changelog: changelog.md
      - Credits: credits.md
  - Developing:
      - Architecture: architecture.md
      - Development: development.md
