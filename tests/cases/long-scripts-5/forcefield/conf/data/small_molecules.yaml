_target_: potentials.Frames
batch_size: ${frames}
val_batch_size: 200
