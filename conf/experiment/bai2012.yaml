# @package _global_
# Guided sampling with a bag of words (Bai et al. 2012).
defaults:
  - override /sampler: guided
  - override /descriptor: sift
  - override /encoder: words
  - override /classifier: svm_rbf

data:
  grayscale: true
