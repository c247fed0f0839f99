"""A site's own workload: a small Keras network, on any back end, that reports its progress."""

import os
import time

import keras
import numpy as np

BATCH = int(os.environ.get("SPREDICT_BATCH_PER_GPU", "32"))
SIZE = int(os.environ.get("SPREDICT_INPUT_SIZE", "28"))
POLICIES = {"fp32": "float32", "fp16": "mixed_float16", "bf16": "mixed_bfloat16"}


class Report(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        float(logs["loss"])  # waits until the device has finished the step
        print(f"SPREDICT_PROGRESS step={batch + 1} samples={(batch + 1) * BATCH} time={time.time()}")


def batches():
    rng = np.random.default_rng(0)
    images = rng.random((BATCH, SIZE, SIZE, 3), dtype=np.float32)
    while True:
        yield images, rng.integers(10, size=BATCH)


keras.config.set_dtype_policy(POLICIES[os.environ.get("SPREDICT_PRECISION", "fp32")])
model = keras.Sequential(
    [
        keras.Input((SIZE, SIZE, 3)),
        keras.layers.Conv2D(32, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(64, 3, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(10),
    ]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
print(
    f"SPREDICT_ABOUT dataset=synthetic optimizer=adam params_m={model.count_params() / 1e6}"
    f" keras={keras.__version__} backend={keras.backend.backend()}"
)
# The sweep stops the program once it has seen enough steps.
model.fit(batches(), steps_per_epoch=10**6, shuffle=False, verbose=0, callbacks=[Report()])
