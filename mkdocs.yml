# `mkdocs serve` shows the manual, and `mkdocs build` writes it to site/. Neither needs the network.
site_name: synthkit
site_description: Training data for sound event detection
strict: true
use_directory_urls: false

theme:
  name: material
  font: false # a web font would be loaded from another site
  palette: {primary: deep purple, accent: deep orange}
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorials:
      - getting-started.md
      - loop-tutorial.md
      - benchmarks.md
      - real-audio.md
  - Guides:
      - Recipes: [recipes.md, scenes.md, spatial.md, init-and-check.md, built-in-recipes.md, coming-from-scaper.md]
      - Sources: [banks.md, audio-files.md, label-files.md, manifests.md]
      - Augmentation: [transforms.md, augmenting-recordings.md, training-loops.md]
      - Datasets: [datasets.md, other-tools.md, pages.md, audit.md, scale.md]
      - Detectors: [models.md, encoders.md, detection.md, localization.md, review.md, metrics.md]
      - Programming: [python.md, extending.md, architecture.md, contributing.md]
      - Measurements: [quality.md, performance.md]
      - Help: [troubleshooting.md, glossary.md]
  - References:
      - reference.md
      - commands.md
      - api.md
      - gallery.md
      - timings.md
