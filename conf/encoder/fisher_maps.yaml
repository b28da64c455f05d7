defaults:
  - fisher
  - _self_

gaussians: 16
balance: false
extremes: false
samples: 20000
position: none
