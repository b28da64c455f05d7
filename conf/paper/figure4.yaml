# @package _global_
# Bai et al.'s Figure 4. data.root contains the 15 scenes, of which the paper uses 13.
defaults:
  - figure3
  - _self_

data:
  exclude: [Industrial, Store]
