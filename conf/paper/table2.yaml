# @package _global_
# Deselaers et al.'s Table 2. data.root contains airplanes, faces, motorbikes and background.
defaults:
  - override /experiment: deselaers2006

split:
  train: 0.5
  repeats: 3
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.classes: "[airplanes,background],[faces,background],[motorbikes,background]"
      encoder.position: none,absolute
      classifier: nearest,nearest_hdm,loglinear_raw,loglinear,svm_raw,svm
