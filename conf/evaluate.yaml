defaults:
  - evaluate_defaults  # data and decision, from the constructors: see patchguide/cli/defaults.py
  - common
  - _self_
  - data: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

checkpoint: null  # a model.safetensors file, or its directory
report:
  pngs: false  # write each image's maps to pictures/
  training: null  # the training images, to show a nearest-neighbor model's neighbors

hydra:
  help:
    template: |
      Apply a saved model: patchguide-evaluate checkpoint=MODEL data.root=IMAGES [key=value ...]

      $CONFIG
      ${hydra.help.footer}
