defaults:
  - svm
  - _self_

kernel: rbf
