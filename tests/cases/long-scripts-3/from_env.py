import os
import timm

BATCH_SIZE = int(os.environ.get("BATCH_SIZE", 16))
EPOCHS = int(os.getenv("EPOCHS", "13"))
model = timm.create_model(os.environ["ARCH"])
for epoch in range(EPOCHS):
    for x in DataLoader(data, batch_size=BATCH_SIZE):
        model(x).backward()
