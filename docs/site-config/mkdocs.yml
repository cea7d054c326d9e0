# Build with: mkdocs build --strict -f docs/site-config/mkdocs.yml
# MkDocs refuses a configuration that lies beside the pages, hence this directory.
site_name: tensorkit
site_description: Hand-written C kernels for NumPy arrays
docs_dir: ..
site_dir: ../../site
use_directory_urls: false # so that the pages can be read from disk
exclude_docs: |
  /site-config/
  __pycache__/

nav:
  - Overview: index.md
  - Models in torch: models.md
  - Python reference: reference.md
  - Quantised weights: quantised.md
  - Attention: attention.md
  - Training: training.md
  - Splines: splines.md
  - Coming from elsewhere: coming-from.md
  - C API: c-api.md
  - Performance: performance.md
  - Accuracy: accuracy.md
  - Limits: limits.md
  - Platforms: platforms.md
  - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..] # the source is read, not imported: neither a build nor torch is needed
          options:
            allow_inspection: false
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
