# @package _global_
# As in Bai et al.'s figures: tuned on the training images, and plotted at 500 patches only.
defaults:
  - dog@sampler
  - _self_

tune:
  sampler:
    magnification: [10, 16, 26]
only:
  sampler:
    patches: 500
