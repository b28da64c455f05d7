# @package _global_
# The default with three times the patches and twice the Gaussians.
defaults:
  - /branches: texture
  - override /sampler: guided_plus_3000
  - override /descriptor: sift_80
  - override /encoder: fisher_256

symmetry: auto
