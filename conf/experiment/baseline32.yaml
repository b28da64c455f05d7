# @package _global_
# Deselaers et al.'s baseline: Euclidean nearest neighbor on 32 x 32 images.
defaults:
  - override /sampler: whole_32
  - override /descriptor: crops
  - override /encoder: mean
  - override /classifier: nearest_euclidean

data:
  grayscale: true
  size: 32
  scale: square
