EPOCHS = 60
BACKBONE = "efficientnet_b3"
BATCH = 16
