# The keys of both commands that are not constructor parameters.
report:
  private: false  # omit images and paths from report.html
plugins: []  # Python files that register custom stages
device: auto  # auto (CUDA if available, else the CPU), cpu, cuda, cuda:N or mps

hydra:
  callbacks:
    output:
      _target_: patchguide.cli.callback.OutputCallback
  # With microseconds, so that runs that start together get different directories.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
  help:
    app_name: patchguide
    footer: "The manual is in the docs/ directory; --hydra-help lists Hydra's own flags."
