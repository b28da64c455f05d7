# `train_defaults` and each stage's base option (such as `sampler=guided`) are not files:
# patchguide/cli/defaults.py generates them from the constructors. `--help` lists every key.
defaults:
  - train_defaults  # the stages, extra_branches, data, split, decision, symmetry, augment, seed
  - common
  - _self_
  - data: null
  - experiment: default
  - paper: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

backbone: null  # for experiment=pretrained: a timm model name or a local directory
tune: {}  # +tune.encoder.gaussians=[64,128] selects the value with the lowest validation loss
only: {}  # a sweep skips the jobs that do not have these values

hydra:
  help:
    header: "Train an image classifier: patchguide-train data.root=DIRECTORY [key=value ...]"
