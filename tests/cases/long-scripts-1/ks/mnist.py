import keras
batch_size = 128
model = keras.Sequential([keras.layers.Dense(10)])
model.compile(loss="mse", optimizer="adam")
model.fit(x, y, batch_size=batch_size, epochs=15, validation_split=0.1)
model.evaluate(xt, yt, batch_size=1000)
