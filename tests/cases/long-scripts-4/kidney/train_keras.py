import argparse
import tensorflow as tf

ap = argparse.ArgumentParser()
ap.add_argument("--model", default="ResNet50")
ap.add_argument("--batch", dest="batch_size", type=int, default=8)
ap.add_argument("--epochs", type=int, default=30)
ap.add_argument("--images")
ap.add_argument("--tag")
ap.set_defaults(epochs=65)
args = ap.parse_args()

ds = tf.keras.utils.image_dataset_from_directory(args.images, batch_size=args.batch_size, image_size=(299, 299))
model = getattr(tf.keras.applications, args.model)(weights=None, classes=4)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(ds, epochs=args.epochs)
model.save(args.tag + ".keras")
