"""Totals that a framework's trainer on the call stack already knows, and what its callbacks do to them."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from types import FrameType
from typing import Any

from ..passes import Passes
from ..totals import Total
from .iterables import items_of, length_of
from .source import Function, Program, last_name, stack, statements, variables
from .spelling import PATTERNS, WORDS
from .values import is_a, is_array, package_of

Variables = dict[str, Any]  # of the trainer's running methods
_TRAINER_CLASSES = ("Trainer", "Engine", "NeuralNet", "BaseAlgorithm")
# By the package and name of a trainer's running method: where it counts its steps.
_OWN_COUNTS = {
    ("transformers", "train"): attrgetter("state.global_step"),
    ("lightning", "fit"): attrgetter("global_step"),
    ("pytorch_lightning", "fit"): attrgetter("global_step"),
}


def total(frame: FrameType, steps: int) -> Total | None:
    """`steps` includes the one that is just ending, which the trainer has not counted yet."""
    frames = list(reversed(list(stack(frame))))
    for at, each in enumerate(frames):
        read = _TRAINERS.get((_package(each), each.f_code.co_name))
        if read and is_a(trainer := variables(each).get("self"), "", *_TRAINER_CLASSES):
            methods = (variables(inner) for inner in frames[at:] if _package(inner) == _package(each))
            own = {k: v for method in methods if method.get("self") is trainer for k, v in method.items()}
            found = read(own, steps)
            with suppress(AttributeError, KeyError):  # the total does not depend on them
                found.loop_lengths = tuple(int(n) for n in _loop_lengths(read, own) if n and 0 < n < math.inf)
            if any(inner.f_code.co_name in WORDS["trials"] for inner in stack(frame)):
                found = Total(steps, steps, "Lightning's tuner is running", "at_least")
            found.caller, found.method = each.f_back, each.f_code.co_name
            return found
    return None


def _loop_lengths(read: Callable[..., Total], own: Variables) -> tuple[Any, ...]:
    """A trainer's epochs and the steps of each, or its steps alone where they end the training."""
    trainer = own["self"]
    if read is _hugging_face:
        steps, epochs = trainer.state.max_steps, trainer.args.num_train_epochs
        return (steps,) if trainer.args.max_steps > 0 or epochs % 1 else (epochs, steps // epochs)
    if read is _lightning:
        if trainer.max_steps == trainer.estimated_stepping_batches:
            return (trainer.max_steps,)
        return trainer.max_epochs, trainer.num_training_batches
    if read is _keras:
        return own["epochs"] - own["initial_epoch"], own["epoch_iterator"].num_batches
    if read is _ignite:
        return trainer.state.max_epochs, trainer.state.epoch_length
    if read is _skorch:
        return own.get("epochs"), length_of(own.get("iterator_train"))
    return (trainer._total_timesteps - trainer._num_timesteps_at_start,)


def follow_count(frame: FrameType) -> Callable[[FrameType], bool] | None:
    """If a trainer on the stack counts steps: a test of whether its count is as at the last step."""
    found = _counting_trainer(frame)
    if found is None:
        return None
    trainer, read = weakref.ref(found[0]), found[1]
    count = read(found[0])

    def is_still(frame: FrameType) -> bool:
        nonlocal count
        alive = trainer()
        if alive is None:
            return False
        before, count = count, read(alive)
        if count != before:
            return False
        running = _counting_trainer(frame)  # its training may be over
        return running is not None and running[0] is alive

    return is_still


def _counting_trainer(frame: FrameType) -> tuple[Any, Callable[[Any], int]] | None:
    for each in stack(frame):
        read = _OWN_COUNTS.get((_package(each), each.f_code.co_name))
        if read and is_a(trainer := variables(each).get("self"), "", "Trainer"):
            return trainer, read
    return None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).split(".")[0]


def _hugging_face(own: Variables, steps: int) -> Total:
    trainer = own["self"]
    state, args = trainer.state, trainer.args
    callbacks = trainer.callback_handler.callbacks
    left = state.max_steps - state.global_step - 1
    found = Total(steps, steps + left, "stated by the Hugging Face Trainer")
    stopper = _mentions(callbacks, "should_training_stop", "DefaultFlowCallback")
    stopper = stopper or _mentions(callbacks, "should_epoch_stop")
    if stopper:
        found.kind, found.reason = "at_most", f"{stopper} may stop it early"
    epoch_steps = state.max_steps / max(1, state.num_train_epochs)
    strategy = getattr(args, "eval_strategy", None) or getattr(args, "evaluation_strategy", None)
    intervals = {"epoch": epoch_steps, "steps": getattr(state, "eval_steps", None)}
    every = intervals.get(getattr(strategy, "value", ""))
    if every:
        found.pauses = int(state.max_steps // every - state.global_step // every)
        held_out = trainer.eval_dataset
        sets = held_out.values() if isinstance(held_out, dict) else [held_out]
        samples = sum(len(each) for each in sets if hasattr(each, "__len__"))
        each_time = math.ceil(samples / (args.eval_batch_size * args.world_size))
        found.validation_batches = found.pauses * each_time
    return found


def _lightning(own: Variables, steps: int) -> Total:
    trainer = own["self"]
    stated = trainer.estimated_stepping_batches
    if math.isinf(stated) or stated < 0:
        return Total(steps, steps, "the Lightning Trainer has no end", "at_least")
    module, loop = trainer.lightning_module, trainer.fit_loop.epoch_loop
    done = trainer.global_step if module.automatic_optimization else loop.total_batch_idx
    found = Total(steps, steps + max(0, int(stated) - done - 1), "stated by the Lightning Trainer")
    # With manual optimization a batch may hold any number of steps.
    found.certain_site = module.automatic_optimization
    batches = trainer.num_training_batches
    if math.isfinite(batches) and trainer.enable_validation:
        epochs_left = (found.steps - steps + 1) / math.ceil(batches / trainer.accumulate_grad_batches)
        every = trainer.val_check_batch * (trainer.check_val_every_n_epoch or 1)
        found.pauses = math.ceil(epochs_left * batches / every) if every else 0
        counts = trainer.num_val_batches
        each_time = sum(counts) if isinstance(counts, list) else counts
        found.validation_batches = found.pauses * (int(each_time) if math.isfinite(each_time) else 0)
    stopper = _mentions([*trainer.callbacks, module], "should_stop", "Callback") or _ends_epochs(module)
    if stopper or (not module.automatic_optimization and trainer.max_steps > 0):
        found.kind, found.reason = "at_most", f"{stopper or 'max_steps'} may stop it early"
    reschedules = any(is_a(each, "", "GradientAccumulationScheduler") for each in trainer.callbacks)
    if reschedules or trainer.reload_dataloaders_every_n_epochs:
        return Total(steps, steps, "its epochs differ in length", "at_least")
    return found


def _keras(own: Variables, steps: int) -> Total:
    """Keras 3 on PyTorch. Its optimizers are its own, so a step is a backward pass."""
    model, batches = own["self"], own["epoch_iterator"].num_batches
    at = own.get("begin_step", own.get("step"))
    if batches is None or at is None or model.steps_per_execution != 1:
        return Total(steps, steps, "Keras does not know the length of an epoch", "at_least")
    epochs = own["epochs"] - own["epoch"]
    found = Total(steps, steps + epochs * batches - at - 1, "stated by Keras")
    found.certain_site = package_of(type(model).train_step) == "keras"
    found.pauses = epochs
    held_out: Any = own.get("val_x")
    if hasattr(held_out, "__len__") and type(own["validation_freq"]) is int:
        batch_size = own["validation_batch_size"] or own["batch_size"] or 32
        size = batch_size if is_array(held_out) else 1  # anything but an array holds whole batches
        each_time = own["validation_steps"] or math.ceil(len(held_out) / size)
        found.validation_batches = epochs // own["validation_freq"] * each_time
    if stopper := _mentions(own["callbacks"].callbacks, "stop_training"):
        found.kind, found.reason = "at_most", f"{stopper} may stop it early"
    elif own["steps_per_epoch"]:
        found.kind, found.reason = "at_most", "its data may run out before steps_per_epoch"
    return found


def _ignite(own: Variables, steps: int) -> Total:
    state = own["self"].state
    whole = state.max_epochs and state.epoch_length and state.max_epochs * state.epoch_length
    if not (iterations := getattr(state, "max_iters", None) or whole):
        return Total(steps, steps, "Ignite does not know the length of an epoch", "at_least")
    left = iterations - state.iteration
    found = Total(steps, steps + left, "stated by Ignite, where any handler may stop it early", "at_most")
    found.certain_site = False  # an iteration may hold any number of steps
    found.pauses = left // state.epoch_length + 1 if state.epoch_length else 0
    return found


def _skorch(own: Variables, steps: int) -> Total:
    net, loader = own["self"], own.get("iterator_train")
    kind = type(net)
    is_stock = all(package_of(each) == "skorch" for each in (kind.fit_loop, kind.run_single_epoch))
    batches = items_of(loader, Passes())
    if not is_stock or batches.loader is None or batches.length is None or batches.ceiling:
        return Total(steps, steps, "skorch does not know the length of an epoch", "at_least")
    epochs = own["epochs"] - own["_"]
    found = Total(steps, steps + epochs * int(batches.length) - own["batch_count"] - 1, "stated by skorch")
    found.certain_site = package_of(kind.train_step) == "skorch"
    found.pauses = epochs
    found.validation_batches = epochs * (length_of(own["iterator_valid"]) or 0)
    if stopper := _mentions([net, *(each for _, each in net.callbacks_)], "KeyboardInterrupt", "NeuralNet"):
        found.kind, found.reason = "at_most", f"{stopper} may stop it early"
    return found


def _stable_baselines(own: Variables, steps: int) -> Total:
    """It alternates between a rollout of `stride` timesteps and a round of `each` steps."""
    model = own["self"]
    if not all(package_of(m) == "stable_baselines3" for m in (model.train, model.collect_rollouts)):
        return Total(steps, steps, "its algorithm is not one of Stable-Baselines3's", "at_least")
    begun = model._num_timesteps_at_start
    if is_a(model, "stable_baselines3", "OnPolicyAlgorithm"):
        stride, idle = model.n_steps * model.n_envs, 0
        each = model.n_epochs * math.ceil(stride / model.batch_size) if is_a(model, "", "PPO") else 1
    elif model.train_freq.unit.value == "step":
        stride, each = model.train_freq.frequency * model.n_envs, own["gradient_steps"]
        idle = max(0, model.learning_starts - begun) // stride
    else:
        return Total(steps, steps, "it trains after episodes, whose number is not known", "at_least")
    rounds = (model.num_timesteps - begun) // stride - idle
    left = max(0, math.ceil((model._total_timesteps - model.num_timesteps) / stride))
    if left and steps <= each:  # rollouts may take most of the time
        return Total(steps, steps, "no rollout has been timed", "at_least")
    found = Total(steps, (rounds + left) * each, "stated by Stable-Baselines3")
    found.pauses = left if each > 1 else 0
    doubt = "target_kl" if getattr(model, "target_kl", None) is not None else _stops_learning(own["callback"])
    if doubt or not (rounds - 1) * each < steps <= rounds * each:
        found.kind, found.steps = "at_most", steps + (left + 1) * each - 1
        found.reason = f"{doubt} may stop it early" if doubt else "how far its round has come is not known"
    return found


_TRAINERS = {
    ("skorch", "fit"): _skorch,
    ("skorch", "partial_fit"): _skorch,
    ("stable_baselines3", "learn"): _stable_baselines,
    ("ignite", "run"): _ignite,
    ("keras", "fit"): _keras,
    ("transformers", "train"): _hugging_face,
    ("lightning", "fit"): _lightning,
    ("pytorch_lightning", "fit"): _lightning,
}


def meddling(program: Program, training: list[Function]) -> str:
    """Why a hook of the program's may add to the stated steps; empty if none does."""
    for hook in (each for name, named in program.named.items() if name.startswith("on_") for each in named):
        if hook in training and not PATTERNS["with_each_step"].search(hook.name):
            return f"{hook.name} may train too"
        for node in statements(hook.body):
            for target in getattr(node, "targets", None) or [getattr(node, "target", node)]:
                holder = getattr(target, "value", None) or target
                if PATTERNS["trainers_length"].search(f"{last_name(holder)}.{last_name(target)}"):
                    return f"{hook.name} may change the length of the training"
    return ""


def _mentions(things: list[Any], flag: str, *harmless: str) -> str | None:
    """The first class among the objects' with a method that names the flag."""
    for kind in (kind for thing in things for kind in type(thing).__mro__):
        is_lightnings_base = package_of(kind).endswith("lightning") and "Module" in kind.__name__
        if kind.__name__ not in harmless and not is_lightnings_base:
            codes = (getattr(each, "__code__", None) for each in vars(kind).values())
            if any(code and flag in code.co_names for code in codes):
                return kind.__name__
    return None


def _ends_epochs(module: Any) -> str | None:
    """Lightning skips the rest of an epoch if this hook returns -1."""
    code = getattr(type(module).on_train_batch_start, "__code__", None)
    return type(module).__name__ if code and -1 in code.co_consts else None


def _stops_learning(callback: Any) -> str | None:
    """The name of the first of Stable-Baselines3's nested callbacks that may end the training."""
    if type(callback).__name__ not in WORDS["never_stops_learning"]:
        return None if callback is None else type(callback).__name__
    fields = vars(callback)
    inner = (*fields.get("callbacks", ()), fields.get("callback"), fields.get("callback_on_new_best"))
    return next(filter(None, map(_stops_learning, inner)), None)
