# @package _global_
# Deselaers et al.'s Table 1, on data=irma or any dataset. Its baseline is experiment=baseline32.
defaults:
  - override /experiment: deselaers2006

data:
  scale: longest
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      encoder.position: none,absolute
      classifier: nearest,nearest_hdm,loglinear_raw,loglinear,svm_raw,svm
