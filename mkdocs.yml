# `make docs` builds the manual's site. In strict mode, each warning below fails the build.
site_name: accelrun
site_description: Run pytest suites in parallel on GPUs and other accelerators
site_dir: target/site
strict: true
# The site then also works when it is opened from a folder, without a server.
use_directory_urls: false

theme:
  name: readthedocs
  # Highlighting would load a script from another site.
  highlightjs: false
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  # A numbered list keeps its first number, as it does on GitHub.
  - sane_lists
  - toc:
      permalink: true

nav:
  - Home: index.md
  - Start:
      - start/guide.md
      - start/selftest.md
      - start/troubleshooting.md
      - Recipes:
          - Overview: start/recipes/README.md
          - start/recipes/jax.md
          - start/recipes/deepspeed.md
          - start/recipes/libfabric.md
          - start/recipes/mori.md
          - start/recipes/pytorch-xla.md
          - start/recipes/megatron.md
  - Features:
      - features/devices.md
      - features/retries.md
      - features/timeouts.md
      - features/debugging.md
      - features/workers.md
      - features/fixtures.md
      - features/ranks.md
      - features/several-hosts.md
      - features/scripts.md
      - features/variants.md
      - features/sharing-a-host.md
      - features/plugins.md
  - CI:
      - ci/reports.md
      - ci/sharding.md
      - ci/github-actions.md
      - ci/slurm.md
      - ci/resume.md
      - ci/caches.md
      - ci/checks.md
  - Reference:
      - reference/pytest.md
      - reference/settings.md
      - reference/commands.md
      - reference/formats.md
      - reference/vendors.md
      - reference/limits.md
      - reference/stability.md
      - reference/glossary.md
  - Design:
      - design/architecture.md
      - design/performance.md
