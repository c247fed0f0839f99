name: ecapa_tdnn
