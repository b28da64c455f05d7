name: caltech256
