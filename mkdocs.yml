site_name: respot
site_description: Train on spot machines as if they were never interrupted.
use_directory_urls: false  # The site also opens from a folder.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Contents: index.md
  - Learn:
      - start.md
      - how-it-works.md
      - glossary.md
  - How to:
      - how-to/script.md
      - how-to/job.md
      - how-to/large-checkpoint.md
      - how-to/ci.md
      - how-to/taskgraph.md
      - week.md
      - week-huggingface.md
      - troubleshooting.md
  - Reference:
      - pipeline.md
      - commands.md
      - trainers.md
      - loop.md
      - resumes.md
      - exec.md
      - tracking.md
      - teams.md
      - reuse.md
      - history.md
      - large.md
      - store.md
      - guarantees.md
      - performance.md
  - Orchestrators:
      - slurm.md
      - kubernetes.md
      - skypilot.md
      - taskcluster.md
  - For contributors:
      - development.md
