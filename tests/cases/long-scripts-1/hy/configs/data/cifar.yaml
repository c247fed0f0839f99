_target_: src.data.Cifar
batch_size: 128
val_batch_size: 512
