import argparse


class Options:
    def __init__(self):
        self.parser = argparse.ArgumentParser()
        self.parser.add_argument("--data_path", type=str)
        self.parser.add_argument("--model_name", type=str, default="mdp", help="name of the folder to save the run in")
        self.parser.add_argument("--arch", type=str, default="resnet34", help="network")
        self.parser.add_argument("--batch_size", type=int, default=20)
        self.parser.add_argument("--num_epochs", type=int, default=20)
        self.parser.add_argument("--scheduler_step_size", type=int, default=15)

    def parse(self):
        return self.parser.parse_args()
