# @package _global_
# Fisher vectors of guided SIFT (the default option of each stage) and of small pixel patches.
defaults:
  - /branches: texture

symmetry: auto
