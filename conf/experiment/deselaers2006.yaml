# @package _global_
# Sparse patch histograms (Deselaers et al. 2006).
defaults:
  - override /sampler: dense
  - override /descriptor: pixels
  - override /encoder: histogram
  - override /classifier: svm

data:
  grayscale: true
  size: 128
  scale: height  # as for the paper's Caltech tasks; its radiographs use longest
