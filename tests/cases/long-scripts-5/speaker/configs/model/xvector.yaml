name: xvector
