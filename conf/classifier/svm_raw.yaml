defaults:
  - svm
  - _self_

sqrt: false
