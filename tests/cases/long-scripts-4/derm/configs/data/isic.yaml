_target_: derm.data.ISIC
root: data
batch_size: 128
val_batch_size: 256
