# @package _global_
# Fisher vectors of a pretrained network's feature maps, beside its output and pixel patches.
defaults:
  - /branches: texture
  - override /sampler: grid
  - override /descriptor: backbone
  - override /encoder: fisher_maps

data:
  stretch: false
