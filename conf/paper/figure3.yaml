# @package _global_
# Bai et al.'s Figure 3. data.root contains ten object classes.
defaults:
  - override /experiment: bai2012

split:
  train: 50
  repeats: 3
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      sampler.patches: 100,500,2000
      sampler: guided_8,guided,guided_12,even,random,pmi,context,saliency_map,dog_tuned,harris_laplace_tuned
