from absl import app, flags
FLAGS = flags.FLAGS
flags.DEFINE_string("model", "resnet_v2_50", "")
flags.DEFINE_integer("batch_size", 256, "")
flags.DEFINE_integer("train_steps", 1000, "")
flags.DEFINE_boolean("use_fp16", True, "")
def main(_):
    train(FLAGS.model, FLAGS.batch_size, FLAGS.train_steps, FLAGS.use_fp16)
app.run(main)
