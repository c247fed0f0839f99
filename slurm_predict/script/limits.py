"""How much the reader takes on. Every limit is far above what real scripts need."""

SCRIPT_BYTES = 4 << 20  # Slurm's own default for max_script_size
FILE_BYTES = 1 << 20
ALL_BYTES = 8 << 20
FILES = 200
MODULES = 40  # of one Python program
NESTING = 60  # of compound commands, functions, scripts, configurations and expressions
EXPRESSION_STEPS = 600  # to follow one Python expression; past them it is unknown
LOOP_TURNS = 10_000
WORDS = 20_000  # from one expansion
TEXT_LENGTH = 1 << 20  # of one variable or word
CHOICES = 32  # texts that a variable may be, after conditions that cannot be decided
CHOICE_LENGTH = 1 << 14
STEPS = 300_000  # of evaluation, over all array tasks and files
STEPS_WITHOUT_FILES = 20_000  # for the service, which must answer at once


class LimitReached(Exception):
    """Reading stops here. The message is the reason, for the job's notes."""


class Budget:
    """Counts work rather than time, so that a script reads the same on a busy machine."""

    def __init__(self, steps: int = STEPS) -> None:
        self.steps = self.granted = steps

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise LimitReached(f"the job takes more than {self.granted:,} steps to evaluate")


class Nesting:
    """Counts how deep its `with` blocks lie inside each other. `what` names the levels in the note."""

    def __init__(self, what: str) -> None:
        self.what, self.depth = what, 0

    def __enter__(self) -> None:
        self.depth += 1
        check(self.depth, NESTING, self.what)

    def __exit__(self, *error: object) -> None:
        self.depth -= 1


def check(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitReached(f"more than {limit:,} {what}")
