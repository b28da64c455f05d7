name: elpv
